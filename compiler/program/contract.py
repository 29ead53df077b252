"""Checking a call's inputs against what the model was exported and built for."""

from collections.abc import Sequence
from typing import Any

import torch

from compiler.errors import InputError
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.ranges import Ranges, range_of
from compiler.graph.snapshot import Node, Snapshot
from compiler.program.fakes import value_of


class InputContract:
    def __init__(self, snapshot: Snapshot, ranges: Ranges | None = None) -> None:
        self.inputs = [node for node in snapshot.nodes if node.kind == "input"]
        self.ranges = ranges

    def check(self, values: Sequence[Any]) -> None:
        seen: dict[str, tuple[int, str]] = {}
        for node, value in zip(self.inputs, values, strict=True):
            if node.value.kind == "tensor":
                self._check_tensor(node, value, seen)
            elif node.args and value != node.args[0]:
                raise InputError(
                    f"{node.name} was {node.args[0]!r} when the model was exported, and the graph "
                    f"has that built in. To use {value!r}, export it again."
                )
            elif node.value.kind == "int":
                self._check_size(node.value.expression, value, node.name, seen)
        self._check_derived(seen)

    def _check_tensor(self, node: Node, value: Any, seen: dict[str, tuple[int, str]]) -> None:
        wanted, given = node.value, value_of(value)
        fixed = all(a == b or isinstance(a, str) for a, b in zip(wanted.shape, given.shape))
        if not (fixed and given[:2] == wanted[:2] and len(given.shape) == len(wanted.shape)):
            found = given if isinstance(value, torch.Tensor) else type(value).__name__
            raise InputError(f"The input {node.name} must be {wanted}, as exported, not {found}.")
        for axis, size in enumerate(wanted.shape):
            if isinstance(size, str):
                self._check_size(size, value.shape[axis], f"axis {axis} of {node.name}", seen)

    def _check_size(
        self, size: str, given: int, place: str, seen: dict[str, tuple[int, str]]
    ) -> None:
        first, first_place = seen.setdefault(size, (given, place))
        if first != given:
            raise InputError(f"{place} is {given}, but must equal {first_place}, which is {first}.")
        if self.ranges is not None and symbols_in(size):
            low, _, high = range_of(size, self.ranges)
            if not low <= given <= high:
                raise InputError(
                    f"{place} is {given}, outside the range {low} to {high} that the model was "
                    f"compiled for. Build it with --shape-range {symbols_in(size)[0]}=MIN:OPT:MAX, "
                    "or export it with a wider Dim."
                )

    def _check_derived(self, seen: dict[str, tuple[int, str]]) -> None:
        symbols = {size: given for size, (given, _) in seen.items() if size.isidentifier()}
        for size, (given, place) in seen.items():
            if symbols.keys() >= set(symbols_in(size)) and evaluate(size, symbols) != given:
                raise InputError(
                    f"{place} is {given}, but must be {size} = {evaluate(size, symbols)}."
                )
