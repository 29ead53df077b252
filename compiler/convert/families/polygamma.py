"""The derivatives of the gamma function's logarithm: a recurrence, then an asymptotic series."""

import math
from functools import partial

import torch
from torch import ops

from compiler.convert.families.unary import register_formulas
from compiler.convert.network import Network
from compiler.convert.numerics import is_finite, log, polynomial, where
from compiler.convert.registry import Decline, converter
from compiler.convert.tensor import Tensor

aten = ops.aten
STEPS = 8
"""How far the recurrence moves the argument, to where the series has fp32's precision."""
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66}
HIGHEST_ORDER = 8


def derivative(order: int, x: Tensor) -> Tensor:
    """Order 0 is the digamma function. Left of 0, it follows from the value at ``1 - x``."""
    is_left = x < 0
    value = _right_of_zero(order, where(is_left, 1 - x, x))
    offset = x - x.network.unary("ROUND", x)
    reflected = value * (-1) ** order - _cotangent_derivative(order, offset)
    at_pole = (-1) ** (order + 1) * math.inf if order else math.nan
    is_pole = offset.equals(0) | ~is_finite(x)
    return where(is_left, where(is_pole, at_pole, reflected), value)


@converter(aten.polygamma.default, aten.special_polygamma.default)
def polygamma(net: Network, order: int, x: Tensor) -> Tensor:
    if not isinstance(order, int) or order > HIGHEST_ORDER:
        raise Decline(f"its series serves only fixed orders up to {HIGHEST_ORDER}")
    x = x.to(torch.float32)
    return derivative(order, where(x.equals(0), 0.0, x) if order else x)  # only digamma tells -0.0


def _right_of_zero(order: int, x: Tensor) -> Tensor:
    inverse, factorial = 1 / (x + STEPS), math.factorial
    series = [0.0] * (max(BERNOULLI) + order + 1)
    series[order], series[order + 1] = factorial(order - 1) if order else 0, factorial(order) / 2
    for power, number in BERNOULLI.items():
        series[power + order] = number * factorial(power + order - 1) / factorial(power)
    total = polynomial(inverse, series)
    for step in reversed(range(STEPS)):
        total = total + _power(1 / (x + step if step else x), order + 1) * factorial(order)
    return total * (-1) ** (order + 1) if order else log(x + STEPS) - total


def _power(x: Tensor, exponent: int) -> Tensor:
    return x if exponent == 1 else _power(x, exponent - 1) * x


def _cotangent_derivative(order: int, offset: Tensor) -> Tensor:
    """That of ``pi * cot(pi * x)``, which is a polynomial in the cotangent."""
    terms = [0.0, math.pi]
    for _ in range(order):
        slopes = [-math.pi * power * term for power, term in enumerate(terms)][1:]
        terms = [low + high for low, high in zip([*slopes, 0, 0], [0, 0, *slopes])]
    net = offset.network
    cosine = net.unary("SIN", (0.5 - abs(offset)) * math.pi)  # exactly 0 halfway between poles
    return polynomial(cosine / net.unary("SIN", offset * math.pi), terms)


register_formulas({"digamma special_digamma special_psi": partial(derivative, 0)})
