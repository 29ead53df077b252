"""Orthogonal polynomials. A fixed degree unrolls their recurrence.

Chebyshev's also have closed forms, which serve for degrees that are a tensor.
"""

import math
from collections.abc import Callable
from functools import partial

import torch

from compiler.convert.network import Network
from compiler.convert.numerics import floats, floor, is_finite, trunc, where
from compiler.convert.registry import Decline, converter
from compiler.convert.tensor import Operand, Tensor

Step = Callable[[int, Tensor, Tensor, Operand], Tensor]
"""From a degree, x, the polynomial of that degree and the one before, to the next."""
LONGEST_UNROLLED = 32
STEPS: dict[str, Step] = {
    "hermite_polynomial_h": lambda k, x, now, before: (x + x) * now - before * (2 * k),
    "hermite_polynomial_he": lambda k, x, now, before: x * now - before * k,
    "laguerre_polynomial_l": lambda k, x, now, before: (
        ((2 * k + 1 - x) * now - before * k) / (k + 1)
    ),
    "legendre_polynomial_p": lambda k, x, now, before: (
        (x * (2 * k + 1) * now - before * k) / (k + 1)
    ),
}
FIRST_CHEBYSHEV = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}
"""The slope and the intercept of each kind's polynomial of degree 1."""


def _by_recurrence(step: Step, net: Network, x: Operand, degree: Operand) -> Tensor:
    if isinstance(degree, Tensor) or degree > LONGEST_UNROLLED:
        remedy = "Give the degree as a Python number, with one call for each degree."
        raise Decline(f"only a fixed degree of up to {LONGEST_UNROLLED} is unrolled", remedy)
    return _unrolled(step, net.tensor(x, torch.float32), int(degree))


def _unrolled(step: Step, x: Tensor, degree: int) -> Tensor:
    value = float(degree >= 0)
    before: Operand = 0.0
    now = where(x < 0, value, value)  # in the shape of x
    for done in range(degree):
        before, now = now, step(done, x, now, before)
    return now


def _chebyshev(kind: str, is_shifted: bool, net: Network, x: Operand, degree: Operand) -> Tensor:
    points, degrees = floats(net, x, degree)
    points = points * 2 - 1 if is_shifted else points
    slope, intercept = FIRST_CHEBYSHEV[kind]

    def step(done: int, x: Tensor, now: Tensor, before: Operand) -> Tensor:
        return (x + x) * now - before if done else x * slope + intercept

    if not isinstance(degree, Tensor) and degree <= LONGEST_UNROLLED:
        return _unrolled(step, points, int(degree))
    return _closed_form(kind, points, trunc(degrees))


def _closed_form(kind: str, x: Tensor, degree: Tensor) -> Tensor:
    """Mirroring x changes the sign at odd degrees, and swaps the third kind with the fourth."""
    mirrored, is_left = {"v": "w", "w": "v"}.get(kind), x < 0
    value = _right_of_zero(kind, abs(x), degree)
    if mirrored:
        value = where(is_left, _right_of_zero(mirrored, abs(x), degree), value)
    value = where(is_left & (floor(degree / 2) * 2 < degree), -value, value)
    # At whole x the values are whole, and a 0 among them should be exact.
    value = where(floor(x).equals(x), x.network.unary("ROUND", value), value)
    return where((degree < 0) | ~is_finite(degree), 0.0, where(degree.equals(0), 1.0, value))


def _right_of_zero(kind: str, x: Tensor, degree: Tensor) -> Tensor:
    """With x = cos(a), each is ``wave((degree + lead) * a) / wave(lead * a)``."""
    wave, lead = {"t": ("COS", 0), "u": ("SIN", 1), "v": ("COS", 0.5), "w": ("SIN", 0.5)}[kind]
    unary = x.network.unary
    inner, outer = unary("ACOS", x), unary("ACOSH", x)
    inside = unary(wave, (degree + lead) * inner) / unary(wave, inner * lead)
    # Expanded, since the hyperbolic numerator would overflow before the quotient does.
    slope = unary("SINH", outer * lead) / unary("COSH", outer * lead)
    rise = unary("SINH", degree * outer)
    outside = unary("COSH", degree * outer)
    if lead:
        outside = outside + (rise * slope if wave == "COS" else rise / slope)
    at_one = degree / lead + 1 if wave == "SIN" else 1.0
    far = where(x.equals(math.inf), math.inf, outside)
    return where(x.equals(1), at_one, where(x < 1, inside, far))


for _name, _step in STEPS.items():
    converter(f"aten.special_{_name}")(partial(_by_recurrence, _step))
for _kind in FIRST_CHEBYSHEV:
    converter(f"aten.special_chebyshev_polynomial_{_kind}")(partial(_chebyshev, _kind, False))
    converter(f"aten.special_shifted_chebyshev_polynomial_{_kind}")(
        partial(_chebyshev, _kind, True)
    )
