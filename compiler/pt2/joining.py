"""The graphs of a folder as one graph in torch's export schema, with a node for each break."""

import json
import re
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

from compiler.graph.breaks import ARGUMENTS, GRAPH_BREAK
from compiler.pt2.exported import LEAF, SCHEMA
from compiler.pt2.graph_folder import GraphBreak, SavedGraph, Wire, node_prefix
from compiler.pt2.renaming import BY_NODE, Rename, renamed, with_symbols

INPUT_IN_GUARD = re.compile(r"L\['(\w+)'\](\.size\(\)\[(\d+)\])?")
USUAL_REMEDY = "Move that line out of the compiled function, or rewrite it with tensor ops."
SEPARATE = (
    "torch.compile made the next graph for another call, and not at a graph break.",
    "To see one function alone, save it in a folder of its own.",
)
POSITIONAL = 1


class Example(NamedTuple):
    """Where the example for one of the joined model's inputs is."""

    graph: int
    position: int


def weight_prefix(number: int) -> str:
    return f"graph_{number}."


class Joiner:
    """Malformed graphs raise built-in errors."""

    def __init__(self, breaks: tuple[GraphBreak, ...]) -> None:
        self.examples: list[Example] = []
        self._breaks, self._placed = breaks, set[int | None]()
        self._first: dict[str, Any] = {}
        self._values: dict[str, dict[str, Any]] = {key: {} for key in BY_NODE}
        self._weights: list[tuple[Any, Any]] = []
        self._inputs: dict[str, Any] = {}
        self._nodes: list[Any] = []
        self._results: list[Any] = []
        self._ranges: dict[str, Any] = {}
        self._guards: list[str] = []
        self._tensors: dict[tuple[int, int | str], str] = {}
        """What each graph took and gave, as a ``Wire`` refers to it."""
        self._latest: list[str] = []
        """The tensors that the next break waits for."""
        self._symbols, self._break_numbers = count(), count()

    def add(self, saved: SavedGraph, document: Any) -> None:
        is_split = bool(self._first) or saved.after_break is not None
        self._first = self._first or document
        module, prefix = document["graph_module"], node_prefix(saved.number)
        symbol = cache(lambda name: f"{name.rstrip('0123456789')}{next(self._symbols)}")
        sources, values = self._sources(saved, module, symbol), module["graph"]["tensor_values"]
        passing = {name: prefix + name for name in sources if is_split and name in values}
        inside = sources | passing
        graph = renamed(module["graph"], lambda name: inside.get(name, prefix + name), symbol)
        for key in BY_NODE:
            self._values[key] |= graph.get(key, {})
        self._tensors |= {(saved.number, name): inside[name] for name in inside if name in values}
        if is_split:
            self._add_break(saved.after_break, [(sources[n], passing[n]) for n in passing])
        self._add_weights(saved.number, module["signature"]["input_specs"], graph["inputs"])
        self._add_body(saved, graph, is_split)
        for size, limits in document.get("range_constraints", {}).items():
            self._ranges[with_symbols(size, symbol)] = limits
        for guard in document.get("guards_code") or ():
            self._guards.append(INPUT_IN_GUARD.sub(partial(self._in_guard, sources), guard))

    def document(self) -> dict[str, Any]:
        """A break that no graph follows comes at the end."""
        for index in range(len(self._breaks)):
            if index not in self._placed:
                self._add_break(index, [])
        inputs = [*self._weights, *((_input_spec(n, x), x) for n, x in self._inputs.items())]
        graph = {
            "inputs": [stored for _, stored in inputs],
            "outputs": self._results,
            "nodes": self._nodes,
            "is_single_tensor_return": False,
            "custom_obj_values": {},
        }
        signature = {
            "input_specs": [spec for spec, _ in inputs],
            "output_specs": [{"user_output": {"arg": stored}} for stored in self._results],
        }
        module = {
            "graph": graph | self._values,
            "signature": signature,
            "module_call_graph": [{"fqn": "", "signature": self._call()}],
            "metadata": {},
            "treespec_namedtuple_fields": {},
        }
        first = self._first or {"schema_version": dict(zip(("major", "minor"), SCHEMA))}
        joined = {"range_constraints": self._ranges, "guards_code": self._guards}
        return first | joined | {"graph_module": module}

    def _sources(self, saved: SavedGraph, module: Any, symbol: Rename) -> dict[str, str]:
        """For each of a graph's inputs, an earlier graph's tensor, or a new input of the model."""
        pairs = zip(module["signature"]["input_specs"], module["graph"]["inputs"], strict=True)
        given = [(spec, stored) for spec, stored in pairs if not _is_weight(spec)]
        wires, sources = {wire.input: wire for wire in saved.wires}, {}
        for position, (spec, stored) in enumerate(given):
            name = _name_of(stored) or spec["constant_input"]["name"]
            value = module["graph"]["tensor_values"].get(name)
            if (source := self._wired(wires.get(name), value)) is None:
                source = self._add_input(name, stored, renamed(value, str, symbol))
                self.examples.append(Example(saved.number, position))
            sources[name] = source
        return sources

    def _in_guard(self, sources: dict[str, str], found: re.Match[str]) -> str:
        """A wired tensor is no input, so a guard cannot name it. Its sizes are fixed."""
        source = sources[found[1]]
        if source in self._inputs or not found[3]:
            return f"L['{source}']{found[2] or ''}"
        return str(self._values["tensor_values"][source]["sizes"][int(found[3])]["as_int"])

    def _wired(self, wire: Wire | None, value: Any) -> str | None:
        """Only for fixed sizes: two graphs know nothing of each other's symbols."""
        source = wire and self._tensors.get((wire.graph, wire.value))
        if not source or not value or not all("as_int" in size for size in value["sizes"]):
            return None
        found = self._values["tensor_values"].get(source, {})
        return source if all(found.get(key) == value[key] for key in ("dtype", "sizes")) else None

    def _add_input(self, wanted: str, stored: Any, value: Any) -> str:
        names = (f"{wanted}_{number}" if number else wanted for number in count())
        name = next(name for name in names if name not in self._inputs)
        self._inputs[name] = renamed(stored, lambda _: name, str)
        if value:
            self._values["tensor_values"][name] = value
        return name

    def _add_weights(self, number: int, specs: list[Any], inputs: list[Any]) -> None:
        for spec, stored in zip(specs, inputs):
            if _is_weight(spec):
                [(kind, details)] = spec.items()
                path = weight_prefix(number) + details[f"{kind}_name"]
                changed = {"arg": {"name": _name_of(stored)}, f"{kind}_name": path}
                self._weights.append(({kind: details | changed}, stored))

    def _add_body(self, saved: SavedGraph, graph: Any, is_split: bool) -> None:
        """What a graph writes came through a break as a copy, and so must be a result too."""
        written = [self._tensors[saved.number, name] for name in saved.written]
        results = [stored for stored in graph["outputs"] if "as_none" not in stored]
        for position, stored in enumerate(graph["outputs"]):
            if "as_tensor" in stored:
                self._tensors[saved.number, position] = _name_of(stored)
        self._nodes += graph["nodes"]
        self._results += [*results, *(map(_tensor, written) if is_split else ())]
        given = [_name_of(stored) for stored in results if "as_tensor" in stored]
        self._latest = [*given, *written] or self._latest

    def _add_break(self, index: int | None, passing: list[tuple[str, str]]) -> None:
        """``passing`` pairs each tensor that goes through with its name on the other side."""
        name, tensors = f"graph_break_{next(self._break_numbers)}", self._values["tensor_values"]
        if not passing and self._latest:  # with no result, the node would be swept away
            passing = [(self._latest[0], f"after_{name}")]
            tensors[f"after_{name}"] = tensors[self._latest[0]]
            self._results.append(_tensor(f"after_{name}"))
        if not passing:
            return
        found = None if index is None else self._breaks[index]
        words = (found.reason, f"{found.hint} {USUAL_REMEDY}".strip()) if found else SEPARATE
        before, after = map(list, zip(*passing))
        waited = [tensor for tensor in self._latest if tensor not in before]
        arguments = [_tensors(before), _tensors(waited), *({"as_string": text} for text in words)]
        inputs = [{"name": n, "arg": a, "kind": POSITIONAL} for n, a in zip(ARGUMENTS, arguments)]
        node = {"name": name, "target": f"torch.ops.{GRAPH_BREAK}", "inputs": inputs}
        metadata = {"stack_trace": found.stack} if found else {}
        self._nodes.append(node | {"outputs": [_tensors(after)], "metadata": metadata})
        self._placed.add(index)
        self._latest = after

    def _call(self) -> dict[str, Any]:
        keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
        call = _tuple([_tuple([LEAF] * len(self._inputs)), keywords])
        return {
            "inputs": [],
            "outputs": [],
            "in_spec": json.dumps([1, call]),
            "out_spec": json.dumps([1, _tuple([LEAF] * len(self._results))]),
            "forward_arg_names": list(self._inputs),
        }


def _is_weight(spec: Any) -> bool:
    return "user_input" not in spec and "constant_input" not in spec


def _name_of(stored: Any) -> str:
    """Empty for a constant."""
    [content] = stored.values()
    return (content.get("name") or content.get("as_name", "")) if isinstance(content, dict) else ""


def _input_spec(name: str, stored: Any) -> dict[str, Any]:
    if _name_of(stored):
        return {"user_input": {"arg": stored}}
    return {"constant_input": {"name": name, "value": stored}}


def _tensor(name: str) -> dict[str, Any]:
    return {"as_tensor": {"name": name}}


def _tensors(names: list[str]) -> dict[str, Any]:
    return {"as_tensors": [{"name": name} for name in names]}


def _tuple(children: list[Any]) -> dict[str, Any]:
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}
