"""Bessel functions of orders 0 and 1: one polynomial near zero, and one in 1 / x beyond.

The polynomials are fitted to torch's own functions in float64, when a converter first needs them.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import special

from compiler.convert.families.unary import register_formulas
from compiler.convert.numerics import exp, is_inf, log, polynomial, sqrt, where
from compiler.convert.tensor import Tensor

Exact = Callable[[int, torch.Tensor], torch.Tensor]
"""A smooth function of an order and of float64 values."""
TERMS = 12
GROWING_EDGE, DECAYING_EDGE, WAVING_EDGE = 4.0, 2.0, 5.0
"""Where I, K, and J and Y change from one polynomial to the other."""
EXACT = {
    "i": (special.i0, special.i1),
    "scaled i": (special.i0e, special.i1e),
    "k": (special.modified_bessel_k0, special.modified_bessel_k1),
    "scaled k": (special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1),
    "j": (special.bessel_j0, special.bessel_j1),
    "y": (special.bessel_y0, special.bessel_y1),
}


@cache
def _coefficients(function: Exact, order: int, edge: float, power: int) -> list[float]:
    """In ``2 * (x / edge) ** power - 1``. They match the function at Chebyshev's points."""
    steps = torch.arange(TERMS, dtype=torch.float64, device="cpu")
    points = ((steps + 0.5) * math.pi / TERMS).cos()
    values = function(order, edge * ((points + 1) / 2) ** (1 / power))
    found: list[float] = torch.linalg.solve(points[:, None] ** steps, values).tolist()
    return found


def _near(function: Exact, order: int, x: Tensor, edge: float) -> Tensor:
    return polynomial(x * x * (2 / edge**2) - 1, _coefficients(function, order, edge, 2))


def _far(function: Exact, order: int, x: Tensor, edge: float) -> Tensor:
    return polynomial(2 * edge / x - 1, _coefficients(function, order, edge, -1)) / sqrt(x)


def _i_near(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.div(EXACT["i"][order](x), x**order)


def _i_far(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(EXACT["scaled i"][order](x), x.sqrt())


def growing(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """I, or ``exp(-|x|)`` times it."""
    size = abs(x)
    near, far = _near(_i_near, order, x, GROWING_EDGE), _far(_i_far, order, size, GROWING_EDGE)
    near, far = (near * exp(-size), far) if is_scaled else (near, far * exp(size))
    if order:
        near, far = near * x, where(x < 0, -far, far)
    return where(size > GROWING_EDGE, far, near)


def _k_near(order: int, x: torch.Tensor) -> torch.Tensor:
    """K without its logarithm and its pole."""
    logarithm = (-1) ** order * (x / 2).log() * EXACT["i"][order](x)
    return torch.mul(EXACT["k"][order](x) + logarithm, x**order)


def _k_far(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(EXACT["scaled k"][order](x), x.sqrt())


def decaying(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """K, or ``exp(x)`` times it."""
    smooth, far = _near(_k_near, order, x, DECAYING_EDGE), _far(_k_far, order, x, DECAYING_EDGE)
    logarithm = log(x / 2) * _near(_i_near, order, x, GROWING_EDGE)
    near = smooth / x + logarithm * x if order else smooth - logarithm
    near, far = (near * exp(x), far) if is_scaled else (near, far * exp(-x))
    return where(x > DECAYING_EDGE, far, where(x.equals(0), math.inf, near))


def _j_near(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.div(EXACT["j"][order](x), x**order)


def _y_near(order: int, x: torch.Tensor) -> torch.Tensor:
    """Y without its logarithm and its pole."""
    singular = 2 / math.pi * (x.log() * EXACT["j"][order](x) - order / x)
    return torch.div(EXACT["y"][order](x) - singular, x**order)


def _in_phase(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(EXACT["j"][order](x) * x.cos() + EXACT["y"][order](x) * x.sin(), x.sqrt())


def _out_of_phase(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(EXACT["y"][order](x) * x.cos() - EXACT["j"][order](x) * x.sin(), x.sqrt())


def _waves(order: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """J and Y beyond the edge, where they are a cosine and a sine that slowly change."""
    along, across = (_far(part, order, x, WAVING_EDGE) for part in (_in_phase, _out_of_phase))
    cosine, sine = x.network.unary("COS", x), x.network.unary("SIN", x)
    return along * cosine - across * sine, along * sine + across * cosine


def first_kind(order: int, x: Tensor) -> Tensor:
    near, (far, _) = _near(_j_near, order, x, WAVING_EDGE), _waves(order, abs(x))
    if order:
        near, far = near * x, where(x < 0, -far, far)
    return where(abs(x) > WAVING_EDGE, far, near)


def second_kind(order: int, x: Tensor) -> Tensor:
    logarithm = 2 / math.pi * log(x) * _near(_j_near, order, x, WAVING_EDGE)
    near = _near(_y_near, order, x, WAVING_EDGE) + logarithm
    if order:
        near = where(x.equals(0), -math.inf, near * x - 2 / math.pi / x)
    return where(x > WAVING_EDGE, _waves(order, x)[1], near)


def spherical(x: Tensor) -> Tensor:
    return where(x.equals(0), 1.0, where(is_inf(x), 0.0, x.network.unary("SIN", x) / x))


register_formulas({"i0": partial(growing, 0, False), "special_spherical_bessel_j0": spherical})
for _order in (0, 1):
    register_formulas(
        {
            f"special_i{_order} special_modified_bessel_i{_order}": partial(growing, _order, False),
            f"special_i{_order}e": partial(growing, _order, True),
            f"special_modified_bessel_k{_order}": partial(decaying, _order, False),
            f"special_scaled_modified_bessel_k{_order}": partial(decaying, _order, True),
            f"special_bessel_j{_order}": partial(first_kind, _order),
            f"special_bessel_y{_order}": partial(second_kind, _order),
        }
    )
