"""Functions of one number."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.numerics import (
    expm1,
    is_nan,
    log,
    log1p,
    precise,
    sqrt,
    trunc,
    where,
    widened,
)
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor

aten = ops.aten

LAYERS = {
    "EXP": "exp",
    "LOG": "log",
    "SQRT": "sqrt",
    "RECIP": "reciprocal",
    "SIN": "sin",
    "COS": "cos",
    "TAN": "tan",
    "SINH": "sinh",
    "COSH": "cosh",
    "ASIN": "asin arcsin",
    "ACOS": "acos arccos",
    "ATAN": "atan arctan",
    "ASINH": "asinh arcsinh",
    "ACOSH": "acosh arccosh",
    "ATANH": "atanh arctanh",
    "ERF": "erf special_erf",
    "ABS": "abs absolute",
    "NEG": "neg negative",
}
FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p special_log1p": log1p,
    "expm1 special_expm1": expm1,
    "exp2 special_exp2": lambda x: 2.0**x,
    "frac": lambda x: x - trunc(x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "angle": lambda x: where(is_nan(x), x, where(x < 0, math.pi, 0.0)),
}


def _layer(operation: str, net: Network, x: Tensor) -> Tensor:
    return net.unary(operation, widened(x.to(net.dtype)))


def _formula(function: Callable[[Tensor], Tensor], net: Network, x: Tensor) -> Tensor:
    return function(x.to(torch.float32))


def register_formulas(formulas: dict[str, Callable[[Tensor], Tensor]]) -> None:
    """Each is computed in fp32, and rounded once. Its key holds the names of its ops."""
    for names, function in formulas.items():
        converter(*(f"aten.{name}.default" for name in names.split()))(partial(_formula, function))


for _operation, _names in LAYERS.items():
    converter(*(f"aten.{name}.default" for name in _names.split()))(partial(_layer, _operation))
register_formulas(FORMULAS)


@converter(aten.rsqrt.default)
def rsqrt(net: Network, x: Tensor) -> Tensor:
    return net.unary("RECIP", sqrt(x.to(net.dtype)))


@converter(aten.floor.default)
def floor(net: Network, x: Tensor) -> Tensor:
    return net.unary("FLOOR", x) if x.dtype.is_floating_point else x


@converter(aten.ceil.default)
def ceil(net: Network, x: Tensor) -> Tensor:
    return net.unary("CEIL", x) if x.dtype.is_floating_point else x


@converter(aten.trunc.default, aten.fix.default)
def truncate(net: Network, x: Tensor) -> Tensor:
    return trunc(x) if x.dtype.is_floating_point else x


@converter(aten.round.default, aten.round.decimals, aten.special_round)
def round_(net: Network, x: Tensor, *, decimals: int = 0) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    if not decimals:
        return net.unary("ROUND", x)
    x, scale = precise(x), 10.0 ** abs(decimals)
    if decimals > 0:
        return net.unary("ROUND", x * scale) / scale
    return net.unary("ROUND", x / scale) * scale


@converter(aten.sign, aten.sgn)
def sign(net: Network, x: Tensor) -> Tensor:
    x = widened(x)
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)  # 0 for NaN, which the SIGN layer leaves open


@converter(aten.positive, aten.conj_physical, aten._conj_physical)
def unchanged(net: Network, x: Tensor) -> Tensor:
    return x
