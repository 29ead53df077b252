"""Quotients and remainders."""

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.numerics import (
    floats,
    is_finite,
    is_inf,
    operands,
    precise,
    scaled_operands,
    trunc,
    where,
)
from compiler.convert.registry import converter
from compiler.convert.tensor import Operand, Tensor

aten = ops.aten


@converter(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
@converter(aten.divide, aten.true_divide)
def div(net: Network, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(net, x, y)
    dividend, divisor = scaled_operands(net, x, y)
    quotient = dividend / divisor
    return trunc(quotient) if rounding_mode and net.dtype.is_floating_point else quotient


@converter(aten.floor_divide)
def floor_divide(net: Network, x: Operand, y: Operand) -> Tensor:
    if not net.dtype.is_floating_point:
        return net.binary("FLOOR_DIV", *operands(net, x, y))
    # Not the floor of the rounded quotient: 1 // 0.1 is 9.
    dividend, divisor = floats(net, x, y)
    rest = _float_fmod(dividend, divisor)
    whole = net.unary("ROUND", (dividend - rest) / divisor)
    floored = whole - _has_other_sign(rest, divisor).to(torch.float32)
    return where(divisor.equals(0), dividend / divisor, floored)


@converter(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(net: Network, x: Operand, y: Operand) -> Tensor:
    dividend, divisor = map(precise, operands(net, x, y))
    if net.dtype.is_floating_point:
        return _float_fmod(dividend, divisor)
    return dividend - dividend / divisor * divisor


@converter(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(net: Network, x: Operand, y: Operand) -> Tensor:
    dividend, divisor = map(precise, operands(net, x, y))
    if not net.dtype.is_floating_point:
        return dividend % divisor
    rest = _float_fmod(dividend, divisor)
    return where(_has_other_sign(rest, divisor), rest + divisor, rest)


def _has_other_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return ((rest < 0) ^ (divisor < 0)) & ~rest.equals(0)


def _float_fmod(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Each round takes away 24 bits of the quotient, so it is exact for quotients up to 2**48."""
    rest, step = abs(dividend), abs(divisor)
    for _ in range(2):
        rest = _less_product(rest, dividend.network.unary("ROUND", rest / step), step)
    rest = where(rest < 0, rest + step, rest)
    return where(is_inf(step) & is_finite(dividend), dividend, where(dividend < 0, -rest, rest))


def _less_product(total: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """``total - x * y`` without rounding the product, which a plain multiplication would."""
    y_parts = _split(y)
    for x_part in _split(x):
        for y_part in y_parts:
            total = total - x_part * y_part
    return total


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """Veltkamp's split into two numbers of 12 bits, whose products are exact in fp32."""
    spread = x * 4097
    high = where(is_finite(spread), spread - (spread - x), x)
    return high, x - high
