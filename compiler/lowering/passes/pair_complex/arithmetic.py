"""Rules for the ops that work on each complex number by itself."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import ops

from compiler.lowering.passes.pair_complex.parts import ABSENT, Pair, Real, as_real
from compiler.lowering.passes.pair_complex.rules import Call, Unpairable, is_complex, rule

aten = ops.aten
LARGEST_MULTIPLIED_POWER = 64


def add(z: Pair, w: Pair) -> Pair:
    return Pair(z.real + w.real, z.imag + w.imag)


def multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def scaled(z: Pair, factor: Any) -> Pair:
    return Pair(z.real * factor, z.imag * factor)


def conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


def magnitude(z: Pair) -> Real:
    return z.real.hypot(z.imag)


def angle(z: Pair) -> Real:
    return z.imag.atan2(z.real)


def divide(z: Pair, w: Pair) -> Pair:
    """The divisor is scaled first, since its square could overflow or vanish."""
    if w.imag is ABSENT:
        return Pair(z.real / w.real, z.imag / w.real)
    if not isinstance(w.real, Real):
        if not (divisor := complex(*w)):
            return divide(z, Pair(0.0, ABSENT))
        return multiply(z, Pair((1 / divisor).real, (1 / divisor).imag))
    length = magnitude(w)
    is_zero = length.equals(0)
    unit = Pair(is_zero.choose(1.0, w.real / length), is_zero.choose(0.0, w.imag / length))
    return divide(multiply(z, conjugate(unit)), Pair(length, ABSENT))


def reciprocal(z: Pair) -> Pair:
    return divide(Pair(1.0, ABSENT), z)


def polar(length: Any, turn: Real) -> Pair:
    return Pair(turn.cos() * length, turn.sin() * length)


def exp(z: Pair) -> Pair:
    real, imag = polar(z.real.exp(), z.imag)
    return Pair(real, z.imag.equals(0).choose(z.imag, imag))  # not NaN, where exp overflows


def log(z: Pair) -> Pair:
    return Pair(magnitude(z).log(), angle(z))


def sqrt(z: Pair) -> Pair:
    """The larger part comes from a sum, and the smaller from it, so that nothing cancels."""
    large = (magnitude(z) * 0.5 + z.real.abs() * 0.5).sqrt()
    small = large.equals(0).choose(0.0, z.imag.abs() / large * 0.5)
    is_left, is_below = z.real < 0, (z.imag < 0).logical_or(z.imag.reciprocal() < 0)
    height = is_left.choose(large, small)
    return Pair(is_left.choose(small, large), is_below.choose(-height, height))


def sign(z: Pair) -> Pair:
    length = magnitude(z)
    is_zero = length.equals(0)
    return Pair(*(is_zero.choose(0.0, part / length) for part in z))


def sinh(z: Pair) -> Pair:
    return Pair(z.real.sinh() * z.imag.cos(), z.real.cosh() * z.imag.sin())


def cosh(z: Pair) -> Pair:
    return Pair(z.real.cosh() * z.imag.cos(), z.real.sinh() * z.imag.sin())


def tanh(z: Pair) -> Pair:
    """In terms that stay finite, where sinh and cosh of the real part would overflow."""
    slope, rest = z.real.tanh(), z.real.cosh().reciprocal().square()
    divisor = slope.square() + z.imag.cos().square() * rest
    return Pair(slope / divisor, z.imag.sin() * z.imag.cos() * rest / divisor)


def sigmoid(z: Pair) -> Pair:
    """From whichever of exp(z) and exp(-z) cannot overflow."""
    is_left = z.real < 0
    small = polar((-z.real.abs()).exp(), is_left.choose(z.imag, -z.imag))
    top = Pair(is_left.logical_not().choose(1.0, small.real), small.imag * is_left.to(z.real.dtype))
    return divide(top, Pair(small.real + 1, small.imag))


def expm1(z: Pair) -> Pair:
    real = z.real.expm1() * z.imag.cos() - (z.imag * 0.5).sin().square() * 2
    return Pair(real, exp(z).imag)


def _swapped(z: Pair) -> Pair:
    return Pair(z.imag, z.real)


def _either(op: Any) -> Callable[[Pair], Real]:
    return lambda z: z.real.call(op, dtype=torch.bool).logical_or(z.imag.call(op, dtype=torch.bool))


FUNCTIONS: dict[str, Callable[[Pair], Any]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "view_as_real view_as_real_copy": Pair.stacked,
    "resolve_conj resolve_neg positive": lambda z: z,
    "conj _conj conj_physical _conj_physical _conj_copy": conjugate,
    "abs absolute": magnitude,
    "angle": angle,
    "sgn": sign,
    "reciprocal": reciprocal,
    "square": lambda z: multiply(z, z),
    "sqrt": sqrt,
    "rsqrt": lambda z: reciprocal(sqrt(z)),
    "exp": exp,
    "expm1": expm1,
    "exp2": lambda z: exp(scaled(z, math.log(2))),
    "log": log,
    "log2": lambda z: scaled(log(z), 1 / math.log(2)),
    "log10": lambda z: scaled(log(z), 1 / math.log(10)),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": lambda z: _swapped(sinh(_swapped(z))),
    "cos": lambda z: conjugate(cosh(_swapped(z))),
    "tan": lambda z: _swapped(tanh(_swapped(z))),
    "sigmoid": sigmoid,
    "isnan": _either(aten.isnan.default),
    "isinf": _either(aten.isinf.default),
    "isfinite": lambda z: (
        _either(aten.isnan.default)(z).logical_or(_either(aten.isinf.default)(z)).logical_not()
    ),
    "isreal": lambda z: z.imag.equals(0),
}


def _applying(function: Callable[[Pair], Any]) -> Callable[[Call], Any]:
    return lambda call: function(call.operand(0))


for _names, _function in FUNCTIONS.items():
    rule(_names)(_applying(_function))


@rule("complex")
def _complex(call: Call) -> Pair:
    return Pair(call.operand(0).real, call.operand(1).real)


@rule("polar")
def _polar(call: Call) -> Pair:
    return polar(call.operand(0).real, call.operand(1).real)


@rule("view_as_complex view_as_complex_copy")
def _view_as_complex(call: Call) -> Pair:
    return call.operand(0).real.unstacked()


@rule("to _to_copy type_as")
def _cast(call: Call) -> Any:
    if call.given.get("layout") not in (None, torch.strided):
        raise Unpairable("its result is sparse")
    z = call.operand(0)
    if is_complex(call.node):
        return z
    if call.result.dtype == torch.bool:
        return z.real.equals(0).logical_and(z.imag.equals(0)).logical_not()
    return z.real


def _times(call: Call, z: Pair, factor: Any) -> Pair:
    return z if factor == 1 else multiply(z, call.pair(factor))


@rule("add sub subtract rsub")
def _sum(call: Call) -> Pair:
    z, w = call.operand(0), call.operand(1)
    z, w = (w, z) if call.name == "rsub" else (z, w)
    w = _times(call, w, call["alpha"])
    return add(z, w) if call.name == "add" else Pair(z.real - w.real, z.imag - w.imag)


@rule("mul multiply")
def _product(call: Call) -> Pair:
    return multiply(call.operand(0), call.operand(1))


@rule("div divide true_divide")
def _quotient(call: Call) -> Pair:
    return divide(call.operand(0), call.operand(1))


@rule("addcmul addcdiv")
def _add_combined(call: Call) -> Pair:
    combine = multiply if call.name == "addcmul" else divide
    term = combine(call.operand(1), call.operand(2))
    return add(call.operand(0), _times(call, term, call["value"]))


@rule("lerp")
def _lerp(call: Call) -> Pair:
    start, end, weight = map(call.operand, range(3))
    return add(start, multiply(Pair(end.real - start.real, end.imag - start.imag), weight))


@rule("eq ne not_equal")
def _comparison(call: Call) -> Real:
    z, w = _as_tensors(call, call.operand(0)), call.operand(1)
    same: Real = z.real.equals(w.real).logical_and(z.imag.equals(w.imag))
    return same if call.name == "eq" else same.logical_not()


@rule("pow")
def _power(call: Call) -> Pair:
    z, exponent = _as_tensors(call, call.operand(0)), call["exponent"]
    is_whole = isinstance(exponent, int | float) and exponent % 1 == 0
    if is_whole and abs(exponent) <= LARGEST_MULTIPLIED_POWER:
        return _whole_power(z if exponent >= 0 else reciprocal(z), abs(int(exponent)))
    w = _as_tensors(call, call.operand(1))
    # The logarithm of 0 would give NaN.
    vanishes = z.real.equals(0).logical_and(z.imag.equals(0)).logical_and(-w.real < 0)
    return Pair(*(vanishes.choose(0.0, part) for part in exp(multiply(w, log(z)))))


def _whole_power(z: Pair, exponent: int) -> Pair:
    if exponent < 2:
        return z if exponent else Pair(1.0, ABSENT)
    half = _whole_power(multiply(z, z), exponent // 2)
    return multiply(half, z) if exponent % 2 else half


def _as_tensors(call: Call, z: Pair) -> Pair:
    parts = (x if isinstance(x, Real) else as_real(call.program, x, call.dtype, []) for x in z)
    return Pair(*parts)
