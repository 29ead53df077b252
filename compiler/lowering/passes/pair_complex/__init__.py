"""Compute on the real and imaginary parts of complex tensors, for which TensorRT has no dtype.

Each complex node is replaced by ``aten.complex`` of its parts, which keeps its name and its value.
Rewritten readers take the parts themselves, so that node stays only if another reader needs it.
"""

import operator
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.expressions import is_data_dependent
from compiler.lowering.passes.pair_complex import arithmetic, fourier, linear  # noqa: F401  (rules)
from compiler.lowering.passes.pair_complex.parts import PART_DTYPES, Pair, Real
from compiler.lowering.passes.pair_complex.rules import RULES, Call, Unpairable, is_complex
from compiler.lowering.rewriting.building import tensor_fake
from compiler.lowering.rewriting.constants import constant_nodes
from compiler.lowering.rewriting.repeats import EXPANSIONS, FILLS
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.fakes import value_of
from compiler.program.ops import as_list, base_name, op_name
from compiler.program.program import (
    Program,
    calls_of,
    fake_of,
    is_erased,
    origin_of,
    producer_of,
)

aten = ops.aten
REPEATS = (*FILLS, *EXPANSIONS, "repeat", "tile")


def pair_complex(program: Program) -> None:
    if not any(map(_is_complex_or_transform, program.graph.nodes)):
        return
    for node in calls_of(program, aten._assert_tensor_metadata):
        if _touches_complex(node):
            program.graph.erase_node(node)
    nodes = [node for node in program.ops if _touches_complex(node) and producer_of(node) is node]
    if nodes:
        _Pairing(program).apply(nodes)
        program.sweep()
        compute_sizes(program)


class _Pairing:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._pairs: dict[fx.Node, Pair] = {}
        self._joins: list[fx.Node] = []

    def apply(self, nodes: list[fx.Node]) -> None:
        folded = _folded(self._program)
        obstacles = {node: _obstacle(node) for node in nodes if node not in folded}
        able = {node for node, obstacle in obstacles.items() if not obstacle}
        lonely = {node for node in able if able.isdisjoint(_neighbours(node))}
        for node, obstacle in obstacles.items():
            # Between complex tensors that must stay so, a rewrite would only add copies.
            if node in lonely and not _is_real_outside(node, folded):
                obstacle = _why_lonely(node)
            if obstacle := obstacle or self._rewrite(node):
                self._program.leave(node, obstacle)
        self._program.sweep()
        for join in self._joins:
            if not is_erased(join):
                self._program.leave(join, f"It makes {_wanted_by(join)}.")

    def _rewrite(self, node: fx.Node) -> str:
        """Gives the reason if it cannot."""
        for source in filter(is_complex, node.all_input_nodes):
            if source not in self._pairs:
                self._pairs[source] = self._split(source, node)
        call = Call(self._program, node, self._pairs)
        with self._program.rewriting(node):
            try:
                result = RULES[base_name(node.target)](call)
            except Unpairable as error:
                return f"{op_name(node.target)} is not rewritten for pairs of reals: {error}."
            if isinstance(result, list):
                for item in list(node.users):
                    self._replace(item, result[item.args[1]])  # type: ignore[index]
                self._program.graph.erase_node(node)
            else:
                self._replace(node, result)
        return ""

    def _replace(self, node: fx.Node, result: Any) -> None:
        """``Program.replace`` would erase parts that later readers need."""
        program, fake = self._program, fake_of(node)
        if isinstance(result, Pair):
            pair = result.shaped(program, PART_DTYPES[fake.dtype], fake.shape)
            whole = tensor_fake(program, fake.dtype, fake.shape)
            result = program.add(aten.complex.default, [part.node for part in pair], {}, whole)
            self._pairs[result] = pair
            self._joins.append(result)
        elif isinstance(result, Real):
            result = result.shaped(fake.dtype, fake.shape).node
        node.replace_all_uses_with(result)
        program.pass_name(node, result)
        program.graph.erase_node(node)

    def _split(self, source: fx.Node, reader: fx.Node) -> Pair:
        """The parts of a tensor that stays complex. Those of a constant are folded later."""
        program, fake = self._program, fake_of(source)
        with program.rewriting(reader):
            plain = Real(program, source).call(aten.resolve_conj.default)
            part = PART_DTYPES[fake.dtype]
            both = plain.call(aten.view_as_real.default, dtype=part, shape=[*fake.shape, 2])
            for step in (plain, both):
                program.leave(step.node, f"It takes apart {_given_by(source)}.")
            return both.unstacked()


def _touches_complex(node: fx.Node) -> bool:
    return _is_complex_or_transform(node) or any(map(_is_complex, node.all_input_nodes))


def _is_complex_or_transform(node: fx.Node) -> bool:
    return _is_complex(node) or base_name(node.target) in fourier.TRANSFORMS


def _is_complex(node: fx.Node) -> bool:
    fakes = as_list(node.meta.get("val"))
    return any(torch.is_tensor(fake) and fake.is_complex() for fake in fakes)


def _folded(program: Program) -> set[fx.Node]:
    """The constants that stay complex until they are folded. A repeat would be stored whole."""
    found: set[fx.Node] = set()
    for node in constant_nodes(program):
        name, sources = base_name(producer_of(node).target), node.all_input_nodes
        is_repeated = name in REPEATS or any(
            x.op == "call_function" and x not in found and _touches_complex(x) for x in sources
        )
        if not is_repeated or name in fourier.TRANSFORMS or _obstacle(producer_of(node)):
            found.add(node)
    return found


def _obstacle(node: fx.Node) -> str:
    values = value_of([fake_of(x) for x in (node, *node.all_input_nodes)])
    if any(part.dtype in ("complex128", "float64") for part in values.parts()):
        return "It computes in complex128 or float64, which TensorRT lacks."
    if any(map(is_data_dependent, values.expressions())):
        return "It works on complex tensors with a size that depends on tensor data."
    if base_name(node.target) not in RULES:
        return f"Nothing rewrites {op_name(node.target)} for pairs of reals."
    return ""


def _complex_inputs(node: fx.Node) -> list[fx.Node]:
    return list(filter(is_complex, node.all_input_nodes))


def _complex_readers(node: fx.Node) -> list[fx.Node]:
    results = [node, *(user for user in node.users if user.target is operator.getitem)]
    return [user for result in filter(is_complex, results) for user in result.users]


def _neighbours(node: fx.Node) -> list[fx.Node]:
    """The ops that hand the node a complex tensor, or get one from it."""
    return [*map(producer_of, _complex_inputs(node)), *_complex_readers(node)]


def _is_real_outside(node: fx.Node, folded: set[fx.Node]) -> bool:
    """Whether nothing complex is left of the node, once it is paired and constants are folded."""
    is_constant = all(x.op == "get_attr" or x in folded for x in _complex_inputs(node))
    return is_constant and not _complex_readers(node)


def _why_lonely(node: fx.Node) -> str:
    if is_complex(node) and node.users:
        return f"It makes {_wanted_by(node)}."
    sources = _complex_inputs(node)
    return f"It reads {_given_by(sources[0])}." if sources else "It makes complex tensors."


def _wanted_by(node: fx.Node) -> str:
    reader = next(iter(node.users))
    if reader.op == "output":
        return "a complex tensor that the model returns or writes"
    return f"a complex tensor for {_label(reader)}, which stays in PyTorch"


def _given_by(source: fx.Node) -> str:
    if source.op == "call_function":
        return f"a complex tensor from {_label(producer_of(source))}, which stays in PyTorch"
    return f"{source.name}, a complex tensor that the model is given or keeps"


def _label(node: fx.Node) -> str:
    return f"{node.name} ({next(iter(origin_of(node).ops), op_name(node.target))})"
