"""Sums, products and powers."""

import math

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.numerics import (
    HALVES,
    floats,
    is_number,
    operands,
    precise,
    scaled_operands,
    sqrt,
    where,
)
from compiler.convert.registry import converter
from compiler.convert.tensor import Operand, Tensor

aten = ops.aten


def _terms(net: Network, x: Operand, y: Operand, alpha: Operand) -> list[Tensor]:
    if is_number(alpha, 1):
        return scaled_operands(net, x, y)
    first, second, factor = map(precise, scaled_operands(net, x, y, alpha))
    return [first, second * factor]


@converter(aten.add.Tensor, aten.add.Scalar)
def add(net: Network, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    first, second = _terms(net, x, y, alpha)
    return first + second


@converter(aten.sub.Tensor, aten.sub.Scalar, aten.subtract)
def sub(net: Network, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    first, second = _terms(net, x, y, alpha)
    return first - second


@converter(aten.rsub)
def rsub(net: Network, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    return sub(net, y, x, alpha)


@converter(aten.mul.Tensor, aten.mul.Scalar, aten.multiply)
def mul(net: Network, x: Operand, y: Operand) -> Tensor:
    first, second = scaled_operands(net, x, y)
    return first * second


@converter(aten.square)
def square(net: Network, x: Tensor) -> Tensor:
    return mul(net, x, x)


@converter(aten.addcmul)
def addcmul(net: Network, x: Tensor, y: Tensor, z: Tensor, *, value: Operand) -> Tensor:
    x, y, z, factor = map(precise, scaled_operands(net, x, y, z, value))
    return x + factor * y * z


@converter(aten.addcdiv)
def addcdiv(net: Network, x: Tensor, y: Tensor, z: Tensor, *, value: Operand) -> Tensor:
    x, y, z, factor = floats(net, x, y, z, value)
    return x + factor * y / z


@converter(aten.lerp)
def lerp(net: Network, start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    start, end, share = floats(net, start, end, weight)
    span = end - start  # measured from the nearer end, so that both ends are exact
    return where(abs(share) < 0.5, start + share * span, end - span * (1 - share))


@converter(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(net: Network, x: Operand, y: Operand) -> Tensor:
    if not net.dtype.is_floating_point:
        base, exponent = operands(net, x, y)
        if isinstance(y, int):
            return _repeated_product(base, y)
        return _integer_power(base, exponent, net.dtype)
    is_rounded = any(isinstance(n, float) and n * 2 % 1 for n in (x, y)) and net.dtype in HALVES
    base, exponent = floats(net, x, y) if is_rounded else scaled_operands(net, x, y)
    if isinstance(y, float) and math.fabs(y) == 0.5:  # unlike a power, the root of -inf is NaN
        return sqrt(base) if y > 0 else net.unary("RECIP", sqrt(base))
    return base**exponent


def _repeated_product(base: Tensor, exponent: int) -> Tensor:
    """TensorRT does not promise that its POW is exact for integers."""
    if exponent < 2:
        return base if exponent == 1 else base * 0 + 1
    half = _repeated_product(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _integer_power(base: Tensor, exponent: Tensor, dtype: torch.dtype) -> Tensor:
    """By squaring, with a round for each bit that an exponent of ``dtype`` can have."""
    largest = torch.iinfo(dtype).max
    if (known := exponent.constant) is not None and known.numel():
        largest = int(known.max())
    result, factor, bits = base.network.tensor(1, base.dtype), base, exponent
    for _ in range(max(largest, 1).bit_length()):
        higher = bits // 2
        result = where(bits.equals(higher * 2), result, result * factor)
        bits, factor = higher, factor * factor
    return where((exponent < 0) & ~abs(base).equals(1), 0, result)
