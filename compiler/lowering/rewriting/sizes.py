"""Dynamic sizes as nodes. A pass may put a ``SymInt`` in its nodes' arguments, then call this."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.expressions import FUNCTIONS, evaluate, symbols_in
from compiler.program.program import Program, fake_of

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
BINARY = "add sub mul truediv floordiv mod pow and_ or_ eq ne lt le gt ge"


def compute_sizes(program: Program) -> None:
    """Replace each symbolic argument with a node that computes it from an earlier value."""
    made = (node for node in program.ops if "stored" not in node.meta)
    waiting = set(filter(has_symbolic_argument, made))
    sizes = _Sizes(program)
    for node in list(program.graph.nodes) if waiting else ():
        if node in waiting:
            with program.rewriting(node):
                given = node.args, node.kwargs
                node.args, node.kwargs = fx.node.map_aggregate(given, sizes.argument)
        sizes.learn(node)


def has_symbolic_argument(node: fx.Node) -> bool:
    return _has_symbol((*node.args, *node.kwargs.values()))


def _has_symbol(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(_has_symbol, argument))
    return isinstance(argument, SYMBOLIC)


class _Term:
    """A scalar node on which Python's arithmetic adds more nodes."""

    def __init__(self, program: Program, node: fx.Node) -> None:
        self.program, self.node = program, node


def _apply(op: Callable[..., Any], *terms: Any) -> Any:
    program = next((term.program for term in terms if isinstance(term, _Term)), None)
    if program is None:
        return op(*terms)
    args = [term.node if isinstance(term, _Term) else term for term in terms]
    return _Term(program, program.add(op, args, {}, op(*map(fake_of, args))))


def _define(name: str, op: Callable[..., Any]) -> None:
    setattr(_Term, f"__{name}__", lambda *terms: _apply(op, *terms))
    setattr(_Term, f"__r{name}__", lambda right, left: _apply(op, left, right))


for _name in (*BINARY.split(), "neg", "abs"):
    _define(_name.rstrip("_"), getattr(operator, _name))
for _op in (math.ceil, math.floor, math.trunc, round):
    _define(_op.__name__, _op)

TERM_FUNCTIONS: dict[str, Any] = {
    **FUNCTIONS,
    "Max": lambda *terms: reduce(partial(_apply, torch.sym_max), terms),
    "Min": lambda *terms: reduce(partial(_apply, torch.sym_min), terms),
    "ToFloat": partial(_apply, torch.sym_float),
    "OpaqueUnaryFn_sqrt": partial(_apply, torch.sym_sqrt),
}


class _Sizes:
    """Where each expression can be read, among the nodes so far."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.scalars: dict[str, fx.Node] = {}
        self.axes: dict[str, tuple[fx.Node, int]] = {}
        self._seen: set[int] = set()

    def learn(self, node: fx.Node) -> None:
        fake = node.meta.get("val")
        if isinstance(fake, SYMBOLIC):
            self.scalars.setdefault(str(fake), node)
        elif isinstance(fake, torch.Tensor) and id(fake) not in self._seen:
            self._seen.add(id(fake))
            for axis, size in enumerate(fake.shape):
                if not isinstance(size, int):
                    self.axes.setdefault(str(size), (node, axis))

    def argument(self, argument: Any) -> Any:
        if not isinstance(argument, SYMBOLIC):
            return argument
        term = self._term(str(argument))
        return term.node if isinstance(term, _Term) else term

    def _term(self, expression: str) -> Any:
        if expression not in self.scalars:
            term = self._computed(expression)
            if not isinstance(term, _Term):
                return term
            self.scalars[expression] = term.node
        return _Term(self.program, self.scalars[expression])

    def _computed(self, expression: str) -> Any:
        if expression in self.axes:
            tensor, axis = self.axes[expression]
            size = fake_of(tensor).shape[axis]
            node = self.program.add(ops.aten.sym_size.int, (tensor, axis), {}, size)
            return _Term(self.program, node)
        if (names := symbols_in(expression)) == [expression]:
            return self._solved(expression)
        return evaluate(expression, {name: self._term(name) for name in names}, TERM_FUNCTIONS)

    def _solved(self, name: str) -> Any:
        """A symbol that shows only within a derived size, which export limits to ``a*s + b``."""
        known = next(text for text in self.axes if symbols_in(text) == [name])
        offset = evaluate(known, {name: 0})
        return (self._term(known) - offset) // (evaluate(known, {name: 1}) - offset)
