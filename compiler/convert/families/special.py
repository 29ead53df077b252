"""The error function's relatives, and the other special functions that are a few layers."""

import math

import torch
from torch import ops

from compiler.convert.families.binary import copysign
from compiler.convert.families.unary import register_formulas
from compiler.convert.network import Network
from compiler.convert.numerics import exp, is_nan, log, log1p, sqrt, where
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor

aten = ops.aten

TAIL = 1.5
"""From here on ``1 - erf(x)`` loses digits, and a continued fraction converges fast."""
ROOT_2, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _erf(x: Tensor) -> Tensor:
    return x.network.unary("ERF", x)


def _scaled_tail(x: Tensor) -> Tensor:
    """``exp(x * x) * erfc(x)`` for ``x >= TAIL``, by Laplace's continued fraction."""
    fraction = x
    for term in range(20, 0, -1):
        fraction = x + term / 2 / fraction
    return 1 / ROOT_PI / fraction


def erfc(x: Tensor) -> Tensor:
    return where(x < TAIL, 1 - _erf(x), exp(-(x * x)) * _scaled_tail(x))


def erfcx(x: Tensor) -> Tensor:
    return where(x < TAIL, exp(x * x) * (1 - _erf(x)), _scaled_tail(x))


def log_ndtr(x: Tensor) -> Tensor:
    t = x / ROOT_2
    return where(x < -1, log(erfcx(-t) / 2) - t * t, log1p(erfc(t) / -2))


def _inverse(value: Tensor, complement: Tensor) -> Tensor:
    """The ``x >= 0`` whose erf is ``value`` and whose erfc is ``complement``."""
    # Winitzki's approximation, good to 0.2%, and then Newton's method on erf or on log erfc.
    is_central = value < 0.5
    logarithm = where(is_central, log1p(-(value * value)), log(complement * (1 + value)))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = sqrt(-logarithm / 0.147 / (sqrt(middle * middle - logarithm / 0.147) + middle))
    x = where(value < 1e-3, value, x)  # whose square may underflow
    for _ in range(2):
        scaled = erfcx(x)
        central = (value - _erf(x)) * exp(x * x)
        tail = (log(scaled) - x * x - log(complement)) * scaled
        x = x + where(is_central, central, tail) * (ROOT_PI / 2)
    return where(complement.equals(0), math.inf, x)


def erfinv(x: Tensor) -> Tensor:
    return copysign(_inverse(abs(x), 1 - abs(x)), x)


def ndtri(p: Tensor) -> Tensor:
    return copysign(_inverse(abs(2 * p - 1), 2 * where(p < 0.5, p, 1 - p)), p - 0.5) * ROOT_2


def sinc(x: Tensor) -> Tensor:
    return where(x.equals(0), 1.0, x.network.unary("SIN", x * math.pi) / (x * math.pi))


def entr(x: Tensor) -> Tensor:
    return where((x > 0) | is_nan(x), -x * log(x), where(x.equals(0), 0.0, -math.inf))


register_formulas(
    {
        "erfc special_erfc": erfc,
        "special_erfcx": erfcx,
        "erfinv special_erfinv": erfinv,
        "special_ndtr": lambda x: erfc(x / -ROOT_2) / 2,
        "special_log_ndtr": log_ndtr,
        "special_ndtri": ndtri,
        "sinc special_sinc": sinc,
        "special_entr": entr,
    }
)


@converter(aten.logit.default, aten.special_logit)
def logit(net: Network, x: Tensor, eps: float | None) -> Tensor:
    x = x.to(torch.float32)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return log(x / (1 - x))
