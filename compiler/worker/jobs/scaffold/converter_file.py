"""The text of a converter's skeleton."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import fx

from compiler.convert.registry import converter_for
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import short_op
from compiler.program.fakes import value_of
from compiler.program.ops import arguments, as_list, op_name
from compiler.program.private import Parameter, parameters
from compiler.program.private_schemas import schema_text
from compiler.program.program import fake_of, weight_of
from compiler.worker.jobs.scaffold.source_text import (
    comments,
    identifier,
    is_plain_name,
    literal,
    op_expression,
    string,
)

WIDTH = 100
TYPES = {
    **{name: name for name in ("Tensor", "int", "float", "bool", "str", "complex")},
    "number": "Operand",
    "SymInt": "Size",
    "ScalarType": "torch.dtype",
    "Device": "torch.device",
    "Layout": "torch.layout",
    "MemoryFormat": "torch.memory_format",
}
PUBLIC_NAMES = ("Decline", "Network", "Operand", "Size", "Tensor", "converter")
RESERVED = ("net", "torch", "numerics", "shaping", *PUBLIC_NAMES)
INTRODUCTION = '''\
"""A converter adds the TensorRT layers for one op. Load this file with ``--import``.

Tensors have arithmetic operators, which broadcast. ``net.add(kind, ...)`` calls TensorRT's
``add_<kind>``. ``trtviz.shaping`` and ``trtviz.numerics`` have more, such as ``reshape``,
``gather``, ``reduce``, ``where`` and ``exp``. Raise ``Decline`` to leave a node in PyTorch.
"""
'''


def converter_text(calls: Mapping[Any, Sequence[fx.Node]], sizes: SizeNames) -> str:
    """``calls`` has the nodes of each overload."""
    names: list[str] = []
    functions = []
    for op, nodes in calls.items():
        overload = op_name(op).rpartition(".")[2].lower()
        word = short_op(op_name(op)) + (f"_{overload}" if len(calls) > 1 else "")
        names.append(identifier(f"convert_{word}", names))
        functions.append("\n".join(_function(names[-1], op, nodes, sizes)))
    body = "\n\n\n".join(functions)
    return f"{INTRODUCTION}\n{_imports(body)}\n\n\n{body}\n"


def argument_names(op: Any, reserved: Sequence[str] = RESERVED) -> dict[str, str]:
    """What to call each of the schema's arguments in Python."""
    names: dict[str, str] = {}
    schema = [parameter.name for parameter in parameters(op) or ()]
    for name in schema:
        wanted = "x" if name in ("self", "input") and "x" not in schema else name
        names[name] = identifier(wanted, (*reserved, *names.values()))
    return names


def _imports(body: str) -> str:
    code = re.sub(r"#.*", "", body)
    used = set(re.findall(r"\w+", code))
    typing = {"Sequence": "from collections.abc import Sequence", "Any": "from typing import Any"}
    groups = (
        "\n".join(line for name, line in typing.items() if name in used),
        "import torch" if "torch" in used else "",
        f"from trtviz import {', '.join(name for name in PUBLIC_NAMES if name in used)}",
    )
    return "\n\n".join(filter(None, groups))


def _function(name: str, op: Any, nodes: Sequence[fx.Node], sizes: SizeNames) -> Iterator[str]:
    # By its name, an op of another library need not be registered when this file is imported.
    is_built_in = op_name(op).startswith("aten.")
    yield f"@converter({op_expression(op_name(op)) if is_built_in else string(op_name(op))})"
    declared, result = ["net: Network", *_declared(op, nodes)], _result_type(fake_of(nodes[0]))
    if len(line := f"def {name}({', '.join(declared)}) -> {result}:") <= WIDTH:
        yield line
    else:
        yield from (f"def {name}(", *(f"    {one}," for one in declared), f") -> {result}:")
    remarks = [schema_text(op), "", "The model calls it with:"]
    remarks += (f"  {_call_words(node, sizes)}" for node in nodes)
    if converter_for(op):
        remarks += ["", "This replaces another converter, which trtviz.converter_for(op) gives"]
        remarks += ["if it is called above this function."]
    yield from (line for remark in remarks for line in comments(remark))
    yield '    raise Decline("its converter is not written yet")'


def _declared(op: Any, nodes: Sequence[fx.Node]) -> Iterator[str]:
    """Keyword-only arguments come by name, so one that Python cannot spell is left to ``**``."""
    names, schema = argument_names(op), parameters(op) or ()

    def declared(parameter: Parameter) -> str:
        given = [arguments(node)[parameter.name] for node in nodes]
        name = parameter.name if parameter.keyword_only else names[parameter.name]
        return f"{name}: {_annotation(parameter, op, given)}"

    yield from (declared(parameter) for parameter in schema if not parameter.keyword_only)
    keywords = [parameter for parameter in schema if parameter.keyword_only]
    plain = [p for p in keywords if is_plain_name(p.name) and p.name != "net"]
    yield from ["*", *map(declared, plain)] if plain else ()
    yield from ["**others: Any"] if len(plain) < len(keywords) else ()


def _annotation(parameter: Parameter, op: Any, given: Sequence[Any]) -> str:
    """A number may stand for a tensor, and a dynamic size arrives as a tensor."""
    items = [item for value in given for item in as_list(value)]
    has_nodes = any(isinstance(item, fx.Node) for item in items)
    has_numbers = any(not isinstance(item, fx.Node) for item in items)
    is_size = re.search(rf"SymInt\S* {re.escape(parameter.name)}\b", schema_text(op))

    def python_type(kind: str) -> str:
        if wrapped := re.fullmatch(r"(Optional|List)\[(.*)\]", kind):
            inner = python_type(wrapped[2])
            return f"Sequence[{inner}]" if wrapped[1] == "List" else f"{inner} | None"
        if kind == "int" and (is_size or has_nodes):
            return "Size"
        is_either = has_numbers if kind == "Tensor" else has_nodes
        return "Operand" if is_either else TYPES.get(kind, "Any")

    return python_type(parameter.type)


def _result_type(fake: Any) -> str:
    """A result that the model does not read may be None."""
    return "Sequence[Tensor | None]" if isinstance(fake, tuple | list) else "Tensor"


def _call_words(node: fx.Node, sizes: SizeNames) -> str:
    def typed(source: fx.Node) -> str:
        kind = str(sizes.value(value_of(fake_of(source))))
        return f"constant {kind}" if weight_of(source) else kind

    names = argument_names(node.target)
    given = (f"{names[name]}={literal(value, typed)}" for name, value in arguments(node).items())
    return f"{', '.join(given)} -> {typed(node)}"
