"""Real nodes with operators, and pairs of them, so that the rules read like formulas.

Shapes are worked out here, since the fake mode is slow and may assume things of dynamic sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.lowering.rewriting.building import cast, expand, tensor_fake
from compiler.program.fakes import size_of
from compiler.program.program import Program, fake_of

aten = ops.aten
PART_DTYPES = {torch.complex64: torch.float32, torch.complex32: torch.float16}


class _Absent(float):
    """The imaginary part of a real operand. Unlike a 0 of the model's, it adds no terms."""

    def __mul__(self, other: Any) -> _Absent:
        return self

    def __neg__(self) -> _Absent:
        return self

    __rmul__ = __truediv__ = __mul__


ABSENT = _Absent()


def _operator(op: Any, dtype: torch.dtype | None = None) -> Callable[[Real, Any], Real]:
    return lambda x, other: x.pointwise(op, other, dtype=dtype)


class Real:
    """A real tensor in a program. Each operation adds a node."""

    def __init__(self, program: Program, node: fx.Node) -> None:
        self.program, self.node = program, node
        self.dtype: torch.dtype = fake_of(node).dtype
        self.shape: list[Any] = list(fake_of(node).shape)

    def call(
        self,
        op: Any,
        *others: Any,
        dtype: torch.dtype | None = None,
        shape: Sequence[Any] | None = None,
    ) -> Real:
        """``op(self, *others)``, which has this one's dtype and shape unless others are given."""
        fake = tensor_fake(
            self.program, dtype or self.dtype, self.shape if shape is None else shape
        )
        return Real(self.program, self.program.add(op, nodes_of((self, *others)), {}, fake))

    def pointwise(self, op: Any, *others: Any, dtype: torch.dtype | None = None) -> Real:
        shapes = [x.shape for x in (self, *others) if isinstance(x, Real)]
        return self.call(op, *others, dtype=dtype, shape=_broadcast(shapes))

    def to(self, dtype: torch.dtype) -> Real:
        return Real(self.program, cast(self.program, self.node, dtype))

    def shaped(self, dtype: torch.dtype, shape: Sequence[Any]) -> Real:
        return Real(self.program, expand(self.program, self.to(dtype).node, shape))

    def unstacked(self) -> Pair:
        """The two halves of a last axis of size 2."""
        return Pair(*(self.call(aten.select.int, -1, i, shape=self.shape[:-1]) for i in (0, 1)))

    def choose(self, chosen: Any, otherwise: Real) -> Real:
        """For a mask."""
        op = aten.where.self if isinstance(chosen, Real) else aten.where.ScalarSelf
        return self.pointwise(op, chosen, otherwise, dtype=otherwise.dtype)

    def equals(self, other: Any) -> Real:
        op = aten.eq.Tensor if isinstance(other, Real) else aten.eq.Scalar
        return self.pointwise(op, other, dtype=torch.bool)

    def __getattr__(self, name: str) -> Callable[..., Real]:
        """Any pointwise ATen op that keeps the dtype, as in ``x.cos()`` or ``y.atan2(x)``."""
        op = getattr(aten, name).default
        return lambda *others: self.pointwise(op, *others)

    def __add__(self, other: Any) -> Real:
        return self if other is ABSENT else self.pointwise(aten.add.Tensor, other)

    def __sub__(self, other: Any) -> Real:
        return self if other is ABSENT else self.pointwise(aten.sub.Tensor, other)

    def __rsub__(self, other: Any) -> Real:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        return ABSENT if other is ABSENT else self.pointwise(aten.mul.Tensor, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.reciprocal() * other

    def __neg__(self) -> Real:
        return self.neg()

    __radd__, __rmul__ = __add__, __mul__
    __truediv__ = _operator(aten.div.Tensor)
    __lt__ = _operator(aten.lt.Scalar, torch.bool)


class Pair(NamedTuple):
    """A complex tensor or number. Until it is ``shaped``, a part may be a number or ``ABSENT``."""

    real: Any
    imag: Any

    def shaped(self, program: Program, dtype: torch.dtype, shape: Sequence[Any]) -> Pair:
        return Pair(*(as_real(program, part, dtype, shape) for part in self))

    def stacked(self) -> Real:
        """As ``view_as_real`` gives it."""
        program = self.real.program
        fake = tensor_fake(program, self.real.dtype, [*self.real.shape, 2])
        return Real(program, program.add(aten.stack.default, (nodes_of(self), -1), {}, fake))


def as_real(program: Program, part: Any, dtype: torch.dtype, shape: Sequence[Any]) -> Real:
    """A tensor or a number, as a tensor of this dtype and shape."""
    if isinstance(part, Real):
        return part.shaped(dtype, shape)
    fake = tensor_fake(program, dtype, shape)
    filled = program.add(aten.full.default, (list(shape), float(part)), {"dtype": dtype}, fake)
    return Real(program, filled)


def nodes_of(argument: Any) -> Any:
    """An argument as a node can hold it."""
    if isinstance(argument, list | tuple):
        return [nodes_of(item) for item in argument]
    if isinstance(argument, Real):
        return argument.node
    return 0.0 if argument is ABSENT else argument


def _broadcast(shapes: Sequence[Sequence[Any]]) -> list[Any]:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [next((size for size in axis if size_of(size) != 1), 1) for axis in axes][::-1]
