"""Computing a shape that export gives in symbols, from tensors that the network already has."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch

from compiler.convert.shaping import larger, size, smaller
from compiler.convert.tensor import Size, Tensor
from compiler.graph.expressions import evaluate, symbols_in
from compiler.program.fakes import size_of

FUNCTIONS: dict[str, Any] = {
    "Max": lambda *terms: reduce(larger, terms),
    "Min": lambda *terms: reduce(smaller, terms),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
}


class KnownSizes:
    def __init__(self, values: Iterable[tuple[Any, Any]]) -> None:
        """Each is a fake value, with the tensor that holds it."""
        self._axes: dict[str, tuple[Tensor, int | None]] = {}
        for fake, x in values:
            if isinstance(fake, torch.Tensor):
                self._axes |= {str(length): (x, axis) for axis, length in enumerate(fake.shape)}
            elif isinstance(fake, torch.SymInt):
                self._axes[str(fake)] = x, None

    def shape_of(self, fake: Any) -> list[Size] | None:
        """None if the values do not show one of its sizes."""
        lengths = map(size_of, getattr(fake, "shape", ()))
        try:
            return [n if isinstance(n, int) else self._size(n) for n in lengths]
        except KeyError:
            return None

    def _size(self, expression: str) -> Size:
        if expression in self._axes or symbols_in(expression) == [expression]:
            x, axis = self._axes[expression]
            return x if axis is None else size(x, axis)
        symbols = {name: self._size(name) for name in symbols_in(expression)}
        return evaluate(expression, symbols, FUNCTIONS)
