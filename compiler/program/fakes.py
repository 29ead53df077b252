"""Fake values, which carry a node's dtype and shape in ``meta["val"]``, to and from plain data."""

from collections.abc import Iterable
from functools import reduce
from itertools import count
from typing import Any

import torch

from compiler.graph.expressions import FUNCTIONS, evaluate, symbols_in
from compiler.graph.symbols import Symbol
from compiler.graph.values import NO_VALUE, SizeExpression, Value
from compiler.program import private
from compiler.pt2.stored_sizes import SymbolLimits

SYMBOLIC_FUNCTIONS = {
    **FUNCTIONS,
    "Max": lambda *terms: reduce(torch.sym_max, terms),
    "Min": lambda *terms: reduce(torch.sym_min, terms),
    "ToFloat": torch.sym_float,
    "OpaqueUnaryFn_sqrt": torch.sym_sqrt,
}


class Fakes:
    """Makes the fake values of one program. Equal values share one, so none is ever written."""

    def __init__(self, symbols: Iterable[Symbol] = (), bounds: SymbolLimits | None = None) -> None:
        self.mode = private.new_fake_mode()
        self.symbols = tuple(symbols)
        self._examples = {symbol.name: symbol.example for symbol in self.symbols}
        self._bounds = bounds or {}
        self._symbols: dict[str, Any] = {}
        self._made: dict[Value, Any] = {}
        self._opaque = count(1_000_000)

    def fresh(self) -> "Fakes":
        """The same symbols in another mode, so that what is assumed of them there stays there."""
        return Fakes(self.symbols, self._bounds)

    def fake(self, value: Value) -> Any:
        if value not in self._made:
            self._made[value] = self._make(value)
        return self._made[value]

    def like(self, dtype: torch.dtype, shape: Iterable[int]) -> Any:
        return self.fake(Value("tensor", dtype_name(dtype), tuple(shape)))

    def retyped(self, fake: torch.Tensor, dtype: torch.dtype) -> Any:
        """A fake tensor of the same sizes, symbols included, in another dtype."""
        if all(isinstance(size, int) for size in fake.shape):
            return self.like(dtype, fake.shape)
        return private.fake_tensor(self.mode, lambda: torch.empty(fake.shape, dtype=dtype), True)

    def example(self, scalar: Any) -> Any:
        """What a size or scalar is on the example inputs. One that depends on data counts as 2."""
        if not isinstance(scalar, torch.SymInt | torch.SymFloat | torch.SymBool):
            return scalar
        sizes = {name: self._examples.get(name) or 2 for name in symbols_in(str(scalar))}
        try:
            return evaluate(str(scalar), sizes)
        except (KeyError, ValueError, ArithmeticError):
            return 2

    def _make(self, value: Value) -> Any:
        if value.kind == "tensor":
            return self._tensor(value)
        if value.kind == "tuple":
            return tuple(map(self.fake, value.items))
        return None if value.kind == "none" else self._scalar(value.expression, value.kind)

    def _tensor(self, value: Value) -> torch.Tensor:
        dtype, shape = getattr(torch, value.dtype), [self._scalar(size) for size in value.shape]
        strides = [self._scalar(stride) for stride in value.strides]

        def template() -> torch.Tensor:
            if strides:
                return torch.empty_strided(shape, strides, dtype=dtype, device=device)
            return torch.empty(shape, dtype=dtype, device=device)

        symbolic = not all(isinstance(size, int) for size in (*shape, *strides))
        device = "cpu" if symbolic else "meta"
        return private.fake_tensor(self.mode, template, symbolic)

    def _scalar(self, size: SizeExpression, kind: str = "int") -> Any:
        try:
            symbols = {name: self._symbol(name) for name in symbols_in(str(size))}
            return evaluate(size, symbols, SYMBOLIC_FUNCTIONS)
        except KeyError:  # a function that we cannot compute: all that is known is the type
            unknown = self._symbol(f"{'zuf' if kind == 'float' else 'u'}{next(self._opaque)}")
            return unknown == 1 if kind == "bool" else unknown

    def _symbol(self, name: str) -> Any:
        if name not in self._symbols:
            low, high = self._bounds.get(name, (None, None))
            example = self._examples.get(name)
            self._symbols[name] = private.new_symbol(self.mode, name, low, high, example)
        return self._symbols[name]


def value_of(fake: Any) -> Value:
    if isinstance(fake, torch.Tensor):
        return Value("tensor", dtype_name(fake.dtype), tuple(map(size_of, fake.shape)))
    if isinstance(fake, tuple | list):
        return Value("tuple", items=tuple(map(value_of, fake)))
    if isinstance(fake, bool | torch.SymBool):
        return Value("bool", expression=str(fake))
    if isinstance(fake, int | torch.SymInt):
        return Value("int", expression=str(fake))
    if isinstance(fake, float | torch.SymFloat):
        return Value("float", expression=str(fake))
    return NO_VALUE


def size_of(size: int | torch.SymInt) -> SizeExpression:
    if isinstance(size, int):
        return size
    text = str(size)
    return int(text) if text.isdecimal() else text


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
