"""Checking a call's inputs against what the model was exported and built for."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from compiler.base.errors import InputError
from compiler.graph.expressions import evaluate, holds, symbols_in
from compiler.graph.ranges import Ranges, range_of
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import input_symbols, linear_axis
from compiler.graph.widening import way_to_allow
from compiler.program.fakes import value_of
from compiler.pt2.exported import Signature

MAX_REMEMBERED = 1024
Seen = dict[str, tuple[int, str]]
"""For each size expression, its value in this call and the place where it first appears."""


class InputContract:
    def __init__(
        self, snapshot: Snapshot, signature: Signature, ranges: Ranges | None = None
    ) -> None:
        self.inputs = [node for node in snapshot.nodes if node.kind == "input"]
        self.signature, self.ranges = signature, ranges
        self._accepted: set[Hashable] = set()

    @property
    def _sizes(self) -> SizeNames:
        """Only a refusal needs these."""
        limits = {name: (low, high) for name, low, high in self.signature.limits}
        symbols = []
        for symbol in input_symbols(Snapshot("", tuple(self.inputs))):
            low, high = limits.get(symbol.name, (0, None))
            symbols.append(symbol._replace(min=low, max=high))
        return SizeNames(symbols, self.signature.size_names)

    def check(self, values: Sequence[Any]) -> None:
        """A call like an earlier one is not checked again, which would cost more than an engine."""
        key = tuple(map(_likeness, values))
        if key not in self._accepted:
            self._check(values)
            if len(self._accepted) < MAX_REMEMBERED:
                self._accepted.add(key)

    def _check(self, values: Sequence[Any]) -> None:
        seen: Seen = {}
        for node, value in zip(self.inputs, values, strict=True):
            if node.value.kind == "tensor":
                self._check_tensor(node, value, seen)
            elif node.args:
                _check_constant(node, value)
            elif node.value.kind == "int":
                if not isinstance(value, int):
                    raise InputError(f"{node.name} must be an int, not {type(value).__name__}.")
                self._check_size(node.value.expression, value, node.name, seen)
        symbols = _solved(seen)
        self._check_derived(seen, symbols)
        self._check_guards(seen, symbols)  # first, since no other range would mend that
        self._check_ranges(seen, symbols)

    def _check_tensor(self, node: Node, value: Any, seen: Seen) -> None:
        wanted, given = node.value, value_of(value)
        fixed = all(a == b or isinstance(a, str) for a, b in zip(wanted.shape, given.shape))
        same_dtype = given.kind == wanted.kind and given.dtype == wanted.dtype
        if not (fixed and same_dtype and len(given.shape) == len(wanted.shape)):
            found = given if isinstance(value, torch.Tensor) else type(value).__name__
            named = self._sizes.value(wanted)
            raise InputError(f"The input {node.name} must be {named}, as exported, not {found}.")
        for axis, size in enumerate(wanted.shape):
            if isinstance(size, str):
                self._check_size(size, value.shape[axis], f"{node.name}.{axis}", seen)

    def _check_size(self, size: str, given: int, place: str, seen: Seen) -> None:
        first, first_place = seen.setdefault(size, (given, place))
        if first != given:
            raise InputError(f"{place} is {given}, but must equal {first_place}, which is {first}.")

    def _check_derived(self, seen: Seen, symbols: dict[str, int]) -> None:
        for size, (given, place) in seen.items():
            names = set(symbols_in(size))
            if not symbols.keys() >= names:
                continue
            if (expected := evaluate(size, symbols)) == given:
                continue
            formula, axis = self._sizes.formula(size), linear_axis(place, size)
            if axis and axis.size_at(axis.value_up_to(given)) != given:
                raise InputError(
                    f"{place} is {given}, but was exported in steps of {axis.scale}, such as "
                    f"{axis.size_at(axis.value_from(given))}."
                )
            raise InputError(
                f"{place} is {given}, but was exported as {formula}, which would be {expected} in "
                "this call."
            )

    def _check_ranges(self, seen: Seen, symbols: dict[str, int]) -> None:
        for size, (given, place) in seen.items():
            if self.ranges is None or not symbols_in(size):
                continue
            low, _, high = range_of(size, self.ranges)
            if not low <= given <= high:
                sizes, knows_limits = self._sizes, bool(self.signature.limits)
                raise InputError(
                    f"{_both_names(place, sizes.formula(size))} is {given}, outside the range "
                    f"{low} to {high} that the model was compiled for. "
                    + way_to_allow(symbols, sizes.symbols, self.ranges, knows_limits)
                )

    def _check_guards(self, seen: Seen, symbols: dict[str, int]) -> None:
        for guard in self.signature.guards:
            names = set(symbols_in(guard))
            if symbols.keys() >= names and not holds(guard, symbols):
                sizes = self._sizes
                found = ", ".join(
                    f"{_both_names(place, sizes.formula(size))} is {given}"
                    for size, (given, place) in seen.items()
                    if names.intersection(symbols_in(size))
                )
                raise InputError(
                    f"Export assumed that {sizes.formula(guard)}, but {found}. The graph may be "
                    "wrong for these sizes: export the model again with an example like this call."
                )


def _both_names(place: str, formula: str) -> str:
    return place if place == formula else f"{place} ({formula})"


def _likeness(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape
    return type(value).__name__, repr(value)


def _check_constant(node: Node, value: Any) -> None:
    are_nan = all(isinstance(x, float) and math.isnan(x) for x in (value, node.args[0]))
    if isinstance(value, torch.Tensor) or (value != node.args[0] and not are_nan):
        given = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
        raise InputError(
            f"{node.name} was {node.args[0]!r} when the model was exported, and the graph "
            f"has that built in. To use {given}, export it again."
        )


def _solved(seen: Seen) -> dict[str, int]:
    """Each symbol's value. One may appear only in derived sizes, which export keeps linear."""
    symbols: dict[str, int] = {}
    for size in sorted(seen, key=len):
        if len(names := set(symbols_in(size))) == 1 and (name := names.pop()) not in symbols:
            at_one, at_two = (evaluate(size, {name: value}) for value in (1, 2))
            if at_two != at_one:
                symbols[name] = 1 + (seen[size][0] - at_one) // (at_two - at_one)
    return symbols
