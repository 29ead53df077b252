"""How much larger each dynamic size can be than it was when the model's values were measured."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from compiler.base.errors import TrtvizError
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.ranges import resolve_ranges
from compiler.graph.symbols import with_names
from compiler.program.fakes import size_of
from compiler.program.program import Program, fake_of

Degrees = dict[str, float]
"""The power of each size that something grows with: ``{"s0": 2}`` for its square."""
FAR = 2**20
"""A size at which only the highest power in an expression matters."""


class Sizes:
    def __init__(self, program: Program) -> None:
        exported = program.fakes.symbols
        symbols = with_names(exported, program.settings.size_names if exported else ())
        ranges = resolve_ranges(symbols, program.settings.shape_ranges if symbols else ())
        self.labels = {symbol.name: symbol.label for symbol in symbols}
        self.largest = {name: span.max for name, span in ranges.items()}
        self.measured = {symbol.name: symbol.example or 2 for symbol in symbols}
        self.measured |= _given_sizes(program)
        self.longest = max(self.largest, key=self.largest.__getitem__, default="")
        self._texts: dict[int, tuple[Any, str]] = {}

    def ratio(self, name: str) -> float:
        """A size that depends on data is taken to grow as the longest axis does."""
        name = name if name in self.largest else self.longest
        return max(self.largest[name] / max(self.measured[name], 1), 1.0) if name else 1.0

    def symbols(self, scalars: Iterable[Any]) -> list[str]:
        return sorted({name for scalar in scalars for name in symbols_in(self._text(scalar))})

    def at(self, sizes: dict[str, int]) -> Callable[[Any], Any]:
        """A function that gives a scalar's value at these sizes; the others are as measured."""
        known = self.measured | sizes

        @cache
        def value(text: str) -> Any:
            try:
                return evaluate(text, {name: known.get(name, 2) for name in symbols_in(text)})
            except (KeyError, ValueError, ArithmeticError):
                return 2

        return lambda scalar: value(text) if (text := self._text(scalar)) else scalar

    def degrees(
        self, measure: Callable[[Callable[[Any], Any]], float], names: list[str]
    ) -> Degrees:
        """How ``measure``, which is given a function like that of ``at``, grows with each size."""
        found = {}
        for name in names:
            near, far = (abs(measure(self.at({name: size}))) for size in (FAR, FAR**2))
            if near and far and (degree := round(4 * math.log(far / near, FAR)) / 4):
                found[name] = degree
        return found

    def _text(self, scalar: Any) -> str:
        """Empty unless the scalar is symbolic. Printing one is slow, so each is printed once."""
        if not isinstance(scalar, torch.SymInt | torch.SymFloat):
            return ""
        if id(scalar) not in self._texts:  # the entry holds it, so that no other takes its id
            self._texts[id(scalar)] = scalar, str(scalar)
        return self._texts[id(scalar)][1]


def _given_sizes(program: Program) -> dict[str, int]:
    """The sizes of the largest batch for calibration, which stands in for the example."""
    found: dict[str, int] = {}
    if not (program.settings.calibration and program.fakes.symbols):
        return found
    inputs = (fake_of(node) for node in program.placeholders if "weight" not in node.meta)
    with suppress(TrtvizError):  # the run that measures the values reports this
        for fake, given in zip(inputs, max(program.calibration(), key=_elements)):
            if isinstance(fake, torch.Tensor):
                found |= {str(size_of(size)): count for size, count in zip(fake.shape, given.shape)}
    return found


def _elements(inputs: list[Any]) -> int:
    return sum(value.numel() for value in inputs if isinstance(value, torch.Tensor))
