"""Functions of two real numbers. Each is computed in fp32, and rounded once."""

import math
from collections.abc import Callable
from functools import partial

import torch

from compiler.convert.network import Network
from compiler.convert.numerics import (
    floats,
    is_inf,
    is_nan,
    is_negative,
    log,
    log1p,
    log_add_exp,
    maximum,
    minimum,
    sign_bit,
    sqrt,
    where,
)
from compiler.convert.registry import converter
from compiler.convert.tensor import Operand, Tensor

Formula = Callable[[Tensor, Tensor], Tensor]
LOG_2 = math.log(2)


@converter("aten.copysign")
def exact_copysign(net: Network, x: Operand, y: Operand) -> Tensor:
    magnitude = abs(net.tensor(x, torch.float32))
    signs = y if isinstance(y, Tensor) else net.tensor(y, torch.float32)
    return where(sign_bit(signs), -magnitude, magnitude)


def copysign(x: Tensor, y: Tensor) -> Tensor:
    """The magnitude of ``x`` with the sign of ``y``. A NaN in ``y`` counts as positive."""
    return where(is_negative(y), -abs(x), abs(x))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    slope = where(is_inf(x) & is_inf(y), 1.0, abs(y / x))
    slope = where(x.equals(0) & y.equals(0), 0.0, slope)
    angle = x.network.unary("ATAN", slope)
    return copysign(where(is_negative(x), math.pi - angle, angle), y)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """From the ratio of the sides, since their squares can overflow."""
    longer, shorter = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = where(longer.equals(0), 0.0, shorter / longer)
    return where(is_inf(x) | is_inf(y), math.inf, longer * sqrt(1 + ratio * ratio))


def _times(logarithm: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return where(x.equals(0) & ~is_nan(y), 0.0, x * logarithm(y))


FORMULAS: dict[str, Formula] = {
    "atan2 arctan2": atan2,
    "hypot": hypot,
    "logaddexp": log_add_exp,
    "logaddexp2": lambda x, y: log_add_exp(x * LOG_2, y * LOG_2) / LOG_2,
    "xlogy special_xlogy": partial(_times, log),
    "special_xlog1py": partial(_times, log1p),
    "ldexp": lambda x, y: x * 2.0**y,
}


def _formula(function: Formula, net: Network, x: Operand, y: Operand) -> Tensor:
    return function(*floats(net, x, y))


for _names, _function in FORMULAS.items():
    converter(*(f"aten.{name}" for name in _names.split()))(partial(_formula, _function))
