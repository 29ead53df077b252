"""Work out the sizes that export took to depend on data, where that data is already known.

Export gives such a size a symbol, such as ``u0``. Once the node that it comes from is settled, the
symbol's value goes into every later shape, and the asserts on it are decided.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.expressions import SYMBOL, is_data_dependent
from compiler.lowering.passes.decompose.tracing import depends_on_data
from compiler.lowering.passes.settle_sizes.numbers import KnownValues
from compiler.lowering.passes.settle_sizes.sources import SOURCES, Settled, settle
from compiler.lowering.rewriting.sizes import SYMBOLIC, compute_sizes
from compiler.lowering.rewriting.symbols import substituted
from compiler.program.fakes import value_of
from compiler.program.ops import PYTHON_OPS, as_list, base_name, holds_bodies, op_name
from compiler.program.program import Program, fake_of, is_erased, is_op
from compiler.program.weights import WeightsMissing

aten = ops.aten
NUMBERS = (bool, int, float)


def settle_sizes(program: Program) -> None:
    nodes = program.ops
    if not any(base_name(node.target) in SOURCES for node in nodes) or any(
        map(_hides_sizes, nodes)
    ):
        return
    settler = _Settler(program)
    for node in nodes:
        if not is_erased(node):
            with program.rewriting(node):
                settler.visit(node)
    if settler.settled:
        program.sweep()
        compute_sizes(program)


def _hides_sizes(node: fx.Node) -> bool:
    """The graphs that such a node holds would keep the symbols."""
    return holds_bodies(node) and depends_on_data([fake_of(x) for x in node.all_input_nodes])


class _Settler:
    def __init__(self, program: Program) -> None:
        self.program, self.known = program, KnownValues()
        self.values: dict[str, Any] = {}
        self.settled: set[fx.Node] = set()
        """The tensors whose sizes are now facts, and no longer claims that an assert backs."""

    def visit(self, node: fx.Node) -> None:
        before = fake_of(node)
        if self.values and depends_on_data(before):
            node.meta["val"] = substituted(self.program, before, self.values)
        if base_name(node.target) in SOURCES and self._settle(node):
            return
        if is_op(node, aten._assert_scalar):
            self._decide(node)
        elif isinstance(fake_of(node), (*NUMBERS, *SYMBOLIC)):
            self._fold(node, has_changed=depends_on_data(before))
        else:
            self.known.learn(node)

    def _settle(self, node: fx.Node) -> bool:
        found: Settled | None = None
        with suppress(WeightsMissing):
            found = settle(self.program, self.known, node)
        if found is None or not self._bind(fake_of(node), found.fake):
            return False
        if isinstance(found.fake, NUMBERS):
            self.settled.add(node)
            _inline(self.program, node, found.fake)
            return True
        first = node.prev
        replacement = found.build()
        while (first := first.next) is not node:
            if first.op == "call_function":
                self.known.learn(first)
        self.settled.update(as_list(replacement))
        self.program.replace(node, replacement)
        return True

    def _bind(self, claimed: Any, real: Any) -> bool:
        """Give symbols their values. False if export has claimed some other size."""
        found: dict[str, Any] = {}
        for theirs, ours in zip(_scalars(claimed), _scalars(real), strict=True):
            name = str(theirs)
            if SYMBOL.fullmatch(name) and (is_data_dependent(name) or name.startswith("zu")):
                theirs = found.setdefault(name, ours)
            if str(theirs) != str(ours):
                return False
        self.values |= found
        return True

    def _fold(self, node: fx.Node, has_changed: bool) -> None:
        """Put a number that is now known in the place of the node that computes it."""
        fake, sources = fake_of(node), node.all_input_nodes
        if not sources and op_name(node.target) in PYTHON_OPS and self.settled:
            _inline(self.program, node, node.target(*node.args))  # type: ignore[operator]
        elif isinstance(fake, NUMBERS) and base_name(node.target) not in SOURCES:
            is_settled_size = is_op(node, aten.sym_size) and sources[0] in self.settled
            if has_changed or is_settled_size:
                _inline(self.program, node, fake)

    def _decide(self, node: fx.Node) -> None:
        condition, message = node.args
        if isinstance(condition, fx.Node):
            return
        if not condition:  # eager fails here on every run, and so must we
            never = self.program.constant(torch.tensor(False))
            self.program.add(aten._assert_async.msg, (never, message), {}, None)
        self.program.graph.erase_node(node)


def _scalars(fake: Any) -> list[Any]:
    if isinstance(fake, tuple | list):
        return [size for item in fake for size in _scalars(item)]
    return list(fake.shape) if value_of(fake).kind == "tensor" else [fake]


def _inline(program: Program, node: fx.Node, number: Any) -> None:
    def known(source: fx.Node) -> Any:
        return number if source is node else source

    for user in list(node.users):
        user.args, user.kwargs = fx.map_arg(user.args, known), fx.map_arg(user.kwargs, known)
    program.graph.erase_node(node)
