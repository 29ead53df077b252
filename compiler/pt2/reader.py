"""From a graph in torch's export schema to a snapshot. Malformed input raises built-in errors."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from compiler.graph.origin import Origin
from compiler.graph.snapshot import (
    GETITEM,
    Argument,
    Named,
    Node,
    Ref,
    Snapshot,
    output_node,
    referenced,
)
from compiler.graph.values import NO_VALUE, SizeExpression, Value
from compiler.pt2.body_names import with_named_bodies
from compiler.pt2.mapped_regions import with_mapped_regions
from compiler.pt2.stored_sizes import MAX_SIZE, scalar_expression

MAX_DEPTH = 32
"""Of graphs in graphs, and of arguments in arguments."""
MAX_RANK = 64
DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32"], 1)),
    **dict(enumerate(["float64", "complex32", "complex64", "complex128", "bool", "bfloat16"], 8)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"], 28)),
    **dict(enumerate(["float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"], 32)),
}
LAYOUTS = {
    **dict(enumerate(["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"], 1)),
    **{6: "_mkldnn", 7: "strided"},
}
FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
MODULE_ENTRY = re.compile(r"(?:^|;)[^;,]*,([^;]*),([^;,]*)")
WRITE_TARGETS = ("buffer_name", "parameter_name", "user_input_name")
KEYWORD = 2


class OverLimit(Exception):
    """The graph is larger than trtviz agrees to read."""


class GraphReader:
    def __init__(self, graph: Any, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise OverLimit(f"nests graphs more than {MAX_DEPTH} deep")
        self.graph, self.depth = graph, depth
        self.nodes: dict[str, Node] = {}

    def program(self, signature: Any) -> Snapshot:
        """The top graph, whose signature tells weights from inputs and results from writes."""
        writes, results = [], []
        for spec, stored in zip(signature["output_specs"], self.graph["outputs"], strict=True):
            kind, details = _tagged(spec)
            if kind.endswith("_mutation"):
                path = next(details[key] for key in WRITE_TARGETS if key in details)
                writes.append((str(path), stored))
            elif kind != "token":
                results.append(stored)
        names = {}
        for spec, stored in zip(signature["input_specs"], self.graph["inputs"], strict=True):
            node = self._add(self._placeholder(*_tagged(spec), stored))
            names[node.name if node.kind == "input" else node.args[0]] = node.name
        written = [(names[path], new) for path, new in writes]
        return with_named_bodies(self._finish("exported", results, written))

    def body(self, name: str) -> Snapshot:
        for index, stored in enumerate(self.graph["inputs"]):
            self._add(self._input(stored, f"arg{index}"))
        return self._finish(name, self.graph["outputs"], [])

    def _finish(self, name: str, results: list[Any], writes: list[tuple[str, Any]]) -> Snapshot:
        for stored in self.graph["nodes"]:
            self._operator(stored)
        written = [(target, self._argument(new)) for target, new in writes]
        self._add(output_node(map(self._argument, results), written, self._unused("output")))
        graph = Snapshot(name, tuple(self.nodes.values()))
        return with_mapped_regions(graph, MAX_DEPTH - self.depth)

    def _add(self, node: Node) -> Node:
        if not isinstance(node.name, str) or not node.name or node.name in self.nodes:
            raise ValueError(f"the name {node.name!r} is not a new one")
        for name in node.inputs:
            if name not in self.nodes:
                raise ValueError(f"{node.name} reads {name!r} before it exists")
        self.nodes[node.name] = node
        return node

    def _unused(self, name: str) -> str:
        while name in self.nodes or name in self.graph["tensor_values"]:
            name += "_"
        return name

    def _placeholder(self, kind: str, details: Any, stored: Any) -> Node:
        if kind in ("user_input", "constant_input"):
            return self._input(stored, str(details.get("name") or f"input_{len(self.nodes)}"))
        name, value = self._result(stored)
        if kind == "token":  # an empty tensor that orders side effects; no caller passes it
            return Node(name, "weight", kind, (name,), value=Value("tensor", "float32", (0,)))
        op = "constant" if kind == "tensor_constant" else kind
        return Node(name, "weight", op, (str(details[f"{kind}_name"]),), value=value)

    def _input(self, stored: Any, fallback_name: str) -> Node:
        name, value = self._result(stored)
        if name:
            return Node(name, "input", "input", value=value)
        # A Python constant: export has already written its value into the nodes that use it.
        args = (self._argument(stored),)
        return Node(self._unused(fallback_name), "input", "constant", args, (), referenced(args))

    def _operator(self, stored: Any) -> None:
        op = _op_name(stored["target"])
        args, kwargs = [], []
        for given in stored["inputs"]:
            if given.get("kind") == KEYWORD:
                kwargs.append((str(given["name"]), self._argument(given["arg"])))
            else:
                args.append(self._argument(given["arg"]))
        inputs = referenced([*args, *(value for _, value in kwargs)])
        if op == GETITEM and not (len(args) == 2 and isinstance(args[0], Ref)):
            raise ValueError("a getitem reads no node")
        name, value, items = self._results(op, stored)
        name = name or self._unused(stored.get("name") or f"{op.split('.')[1]}_{len(self.nodes)}")
        metadata = stored.get("metadata") or {}
        modules = _modules(metadata.get("nn_module_stack") or "")
        origin = Origin((name,), (op,), modules, _shared(metadata.get("stack_trace") or ""))
        self._unpack(
            self._add(Node(name, "op", op, tuple(args), tuple(kwargs), inputs, value, origin)),
            items,
        )

    def _results(self, op: str, stored: Any) -> tuple[str, Value, list[Any]]:
        """A node's name and value, or else its items: the archive leaves ``getitem`` nodes out."""
        outputs = stored["outputs"]
        packed = op.startswith("higher_order.") and not stored.get("is_hop_single_tensor_return")
        if len(outputs) == 1 and (items := _list_items(outputs[0])) is not None:
            outputs = items
        elif len(outputs) == 1 and not packed:
            return *self._result(outputs[0]), []
        elif not outputs:
            return "", NO_VALUE, []
        return "", Value("tuple", items=tuple(self._result(item)[1] for item in outputs)), outputs

    def _unpack(self, producer: Node, items: list[Any]) -> None:
        for index, item in enumerate(items):
            name, value = self._result(item)
            if (nested := _list_items(item)) is not None:
                name = self._unused(f"{producer.name}_{index}")
            if name:
                origin = producer.origin._replace(nodes=(name,))
                args = (Ref(producer.name), index)
                node = Node(name, "op", GETITEM, args, (), (producer.name,), value, origin)
                self._unpack(self._add(node), nested or [])

    def _result(self, stored: Any) -> tuple[str, Value]:
        tag, content = _tagged(stored)
        if tag == "as_tensor":
            return content["name"], tensor_value(self.graph["tensor_values"][content["name"]])
        if tag in ("as_sym_int", "as_sym_float", "as_sym_bool") and "as_name" in content:
            name = content["as_name"]
            kind = tag.removeprefix("as_sym_")
            expression = scalar_expression(self.graph[f"sym_{kind}_values"][name])
            return name, Value(kind, expression=expression)  # type: ignore[arg-type]
        if (items := _list_items(stored)) is not None:
            return "", Value("tuple", items=tuple(self._result(item)[1] for item in items))
        return (content["name"] if tag == "as_custom_obj" else ""), NO_VALUE

    def _argument(self, stored: Any, depth: int = 0) -> Argument:
        tag, content = _tagged(stored)
        if tag in ARGUMENTS:
            return ARGUMENTS[tag](content)
        if depth > MAX_DEPTH:
            raise OverLimit(f"nests arguments more than {MAX_DEPTH} deep")
        if tag == "as_graph":
            return GraphReader(content["graph"], self.depth + depth + 1).body(str(content["name"]))
        if tag in ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"):
            return self._argument(content, depth + 1)
        if tag in ("as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors"):
            return tuple(self._argument(item, depth + 1) for item in content)
        if tag == "as_string_to_argument":
            return tuple((key, self._argument(item, depth + 1)) for key, item in content.items())
        raise ValueError(f"an argument has the unknown kind {tag!r}")


@lru_cache(maxsize=4096)
def _op_name(target: str) -> str:
    name = target.removeprefix("torch.ops.")
    name = name.removeprefix("_") if name.startswith("_operator.") else name
    return name if "." in name else f"unknown.{name}"


def _reference(content: Any) -> Ref:
    return Ref(str(content["name"]))


def _device(content: Any) -> Named:
    index = "" if content.get("index") is None else f":{content['index']}"
    return Named("device", f"{content['type']}{index}")


def _each(read: Callable[[Any], Argument]) -> Callable[[Any], Argument]:
    return lambda content: tuple(map(read, content))


ARGUMENTS: dict[str, Callable[[Any], Argument]] = {
    "as_none": lambda _: None,
    "as_name": lambda name: Ref(str(name)),
    "as_tensor": _reference,
    "as_tensors": _each(_reference),
    "as_nested_tensors": _each(_each(_reference)),
    "as_custom_obj": _reference,
    "as_int": int,
    "as_ints": _each(int),
    "as_int_lists": _each(_each(int)),
    "as_float": float,
    "as_floats": _each(float),
    "as_float_lists": _each(_each(float)),
    "as_bool": bool,
    "as_bools": _each(bool),
    "as_string": str,
    "as_strings": _each(str),
    "as_complex": lambda z: Named("complex", repr(complex(float(z["real"]), float(z["imag"])))),
    "as_scalar_type": lambda code: Named("dtype", DTYPES[code]),
    "as_layout": lambda code: Named("layout", LAYOUTS[code]),
    "as_memory_format": lambda code: Named("format", FORMATS[code]),
    "as_device": _device,
    "as_operator": lambda target: Named("op", _op_name(target)),
}


def tensor_value(meta: Any) -> Value:
    shape, strides = tuple(map(_size, meta["sizes"])), tuple(map(_size, meta["strides"]))
    return _tensor_value(DTYPES[meta["dtype"]], shape, strides)


@lru_cache(maxsize=4096)
def _tensor_value(
    dtype: str, shape: tuple[SizeExpression, ...], strides: tuple[SizeExpression, ...]
) -> Value:
    if len(shape) > MAX_RANK:
        raise OverLimit(f"has a tensor of more than {MAX_RANK} axes")
    fixed = [size for size in shape if isinstance(size, int)]
    fits = min(fixed, default=0) >= 0 and math.prod(filter(None, fixed)) < MAX_SIZE
    if len(shape) != len(strides) or not fits:
        raise ValueError(f"a tensor has the shape {shape} and the strides {strides}")
    return Value("tensor", dtype, shape, strides=() if _contiguous(shape, strides) else strides)


def _contiguous(shape: tuple[SizeExpression, ...], strides: tuple[SizeExpression, ...]) -> bool:
    """False too where the sizes are symbolic, in which case the strides are simply kept."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if stride != expected or isinstance(size, str):
            return False
        expected *= size
    return True


def _size(stored: Any) -> SizeExpression:
    if "as_int" in stored:
        return int(stored["as_int"])
    expression = scalar_expression(stored)
    return int(expression) if expression.isdecimal() else expression


def _tagged(union: Any) -> tuple[str, Any]:
    [(tag, content)] = union.items()
    return tag, content


def _list_items(stored: Any) -> list[Any] | None:
    tag, content = _tagged(stored)
    is_list = tag in ("as_tensors", "as_sym_ints", "as_sym_floats", "as_sym_bools")
    return [{tag[:-1]: item} for item in content] if is_list else None


@lru_cache(maxsize=4096)
def _modules(stored: str) -> tuple[tuple[str, str], ...]:
    # torch gives the nodes that it adds itself, such as sym_size, a module that does not exist.
    entries = (pair for pair in MODULE_ENTRY.findall(stored) if "_empty_nn_module" not in pair[0])
    return tuple((path, kind.rpartition(".")[2]) for path, kind in entries)


@lru_cache(maxsize=4096)
def _shared(stack: str) -> str:
    """One string for equal stacks: repeated layers hold thousands of copies."""
    return "" + stack
