"""A tensor in a TensorRT network, with operators, so that converters read like arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from compiler.convert.workarounds.hazards import Hazards
from compiler.device.dtypes import DYNAMIC
from compiler.program.weights import Weight

if TYPE_CHECKING:
    from compiler.convert.network import Network

MAX_RANK = 8


def _operator(operation: str, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def apply(tensor: Tensor, other: Operand) -> Tensor:
        first, second = (other, tensor) if swapped else (tensor, other)
        return tensor.network.binary(operation, first, second)

    return apply


class Tensor:
    """A value in a network, or a constant.

    Operators broadcast and promote. ``/`` truncates integers; for ``==``, call ``equals``.
    """

    def __init__(
        self, network: Network, dtype: torch.dtype, trt: Any = None, weight: Weight | None = None
    ) -> None:
        self.network, self.dtype, self.weight = network, dtype, weight
        self._trt = trt
        self.hazards = Hazards()

    @property
    def trt(self) -> Any:
        """The ``ITensor``. A constant gets its layer only when something asks for this."""
        if self._trt is None:
            assert self.weight is not None
            self._trt = self.network.constant_layer(self.weight)
        return self._trt

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """``DYNAMIC`` stands for each size that is not fixed."""
        return tuple(self.weight.shape) if self.weight else self.network.inferred_shape(self._trt)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_dynamic(self) -> bool:
        return DYNAMIC in self.shape

    @property
    def constant(self) -> torch.Tensor | None:
        """The content, if it is known now. ``map`` is cheaper for a large one."""
        return self.weight.tensor() if self.weight else None

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Tensor:
        """A constant computed from this constant, when the engine is built."""
        assert self.weight is not None
        return self.network.constant(self.weight.map(function))

    def to(self, dtype: torch.dtype) -> Tensor:
        return self.network.cast(self, dtype)

    def equals(self, other: Operand) -> Tensor:
        return self.network.binary("EQUAL", self, other)

    __add__, __radd__ = _operator("SUM"), _operator("SUM", True)
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", True)
    __mul__, __rmul__ = _operator("PROD"), _operator("PROD", True)
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIV"), _operator("FLOOR_DIV", True)
    __pow__, __rpow__ = _operator("POW"), _operator("POW", True)
    __and__, __or__, __xor__ = _operator("AND"), _operator("OR"), _operator("XOR")
    __lt__, __gt__ = _operator("LESS"), _operator("GREATER")

    def __le__(self, other: Operand) -> Tensor:
        return (self < other) | self.equals(other)  # not ~(a > b), which NaN would satisfy

    def __ge__(self, other: Operand) -> Tensor:
        return (self > other) | self.equals(other)

    def __abs__(self) -> Tensor:
        return self.network.unary("ABS", self)

    def __mod__(self, other: Operand) -> Tensor:
        """For integers. The result has the sign of ``other``, as in Python."""
        return self - self // other * other

    def __neg__(self) -> Tensor:
        return self.network.unary("NEG", self)

    def __invert__(self) -> Tensor:
        return self.network.unary("NOT", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is not known while converting")


Operand: TypeAlias = Tensor | bool | int | float
Size: TypeAlias = Tensor | int
"""A size that is fixed, or else a rank-0 int64 tensor."""
