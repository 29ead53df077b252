"""Elementwise converters on the values where implementations differ."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from compiler.settings.options import Settings
from tests.convert.elementwise_support import SPECIAL, by_name, check_table, pairs, reasons_for
from tests.support import build_messages, compiled, export, session_of

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]
VALUES = [*SPECIAL, 1e-5, -1e-5, 0.1, -0.12, 0.5, -0.5, 0.999, 1, -1, 1.5, -2.5, 3, -7.25, 9.5]
WHOLE_NUMBERS = [-128, -7, -2, -1, 1, 2, 3, 7, 100, 127]

UNARY = {
    **by_name("abs neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal square sign"),
    **by_name("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf sigmoid"),
    **by_name("floor ceil trunc round frac deg2rad rad2deg angle nan_to_num logical_not"),
    **by_name("isnan isinf isfinite isposinf isneginf"),
    "round to tenths": lambda x: x.round(decimals=1),
    **{f"power {n}": lambda x, n=n: x**n for n in (0, 1, 2, 3, -1, -2, 1.7)},
    "power of 3": lambda x: 3**x,
}
ACTIVATIONS = {
    **by_name("relu relu6 elu selu celu leaky_relu softplus logsigmoid hardtanh", functional),
    **by_name("hardsigmoid hardshrink softshrink", functional),
    "celu with alpha": lambda x: functional.celu(x, 0.3),
    "softplus with threshold": lambda x: functional.softplus(x, 2, 1),
    "threshold": lambda x: functional.threshold(x, 0.5, 20),
    "hardtanh, open": lambda x: functional.hardtanh(x, -math.inf, 2),
    "clamp": lambda x: x.clamp(-1, 2),
    "clamp, crossed": lambda x: x.clamp(2, -1),
    "clamp, one side": lambda x: (x.clamp(min=0.5), x.clamp(max=0.5)),
}
GATED = {
    **by_name("gelu silu mish hardswish glu", functional),
    "gelu by tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "softplus": functional.softplus,
    "softmax": lambda x: (x.softmax(0), x[0].softmax(0), x.softmax(-1, torch.float32)),
    "log_softmax": lambda x: x.log_softmax(0),
}
ANY_DTYPE = {
    **by_name("add mul eq ne lt le gt ge maximum minimum fmax fmin"),
    **by_name("logical_and logical_or logical_xor"),
    "where": lambda x, y: torch.where(x > y, x, y),
    "masked_fill": lambda x, y: (x * y).masked_fill(x < y, 1),
}
ANY_NUMBER = {
    **by_name("sub rsub div floor_divide remainder fmod heaviside isclose"),
    "alpha": lambda x, y: (torch.add(x, y, alpha=2), torch.sub(x, y, alpha=2)),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=2),
    "clamp": lambda x, y: torch.clamp(x, y, y + 1),
}
BITS = {**by_name("bitwise_and bitwise_or bitwise_xor"), "not": lambda x, y: ~x}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_unary_functions(dtype):
    check_table(UNARY, torch.tensor(VALUES, dtype=dtype))


def test_small_results_keep_their_digits():
    x = torch.tensor([1e-30, -1e-12, 1e-7, -1e-4, 0.01, 0.12, 0.13])
    check_table(by_name("log1p expm1 erfinv"), x, atol=0)


def test_special_functions():
    table = by_name("erfc erfcx erfinv log_ndtr ndtri entr logit", torch.special)
    tails = [1e-20, 0.49, 0.9999999, 1.49, 1.51, 2, 6, -6]
    check_table(table, torch.tensor(VALUES + tails), atol=1e-30)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool], ids=str)
def test_integers_become_floats(dtype):
    table = by_name("exp log1p sqrt rsqrt reciprocal sin tanh sigmoid erf isnan isfinite square")
    check_table(table, torch.tensor([0, 1, 2, 5]).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_activations(dtype):
    check_table(ACTIVATIONS, torch.tensor([*VALUES, 100, -100], dtype=dtype))


@pytest.mark.parametrize("dtype, atol", zip(FLOATS, (1e-5, 2e-3, 2e-2)), ids=str)
def test_gated_activations_with_large_inputs(dtype, atol):
    check_table(GATED, torch.tensor([*VALUES[5:], 200, -200], dtype=dtype), atol=atol)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_pairs_of_floats(dtype):
    values = [*SPECIAL, 0.25, -0.5, 1, -1, 3, -7.25]
    table = {**ANY_DTYPE, **ANY_NUMBER, **by_name("pow hypot logaddexp logaddexp2 xlogy atan2")}
    table["trunc"] = lambda x, y: torch.div(x, y, rounding_mode="trunc")
    check_table(table, *pairs(values, dtype))


@pytest.mark.parametrize("function", [torch.signbit, lambda x: torch.copysign(x.isnan() + 2, x)])
def test_the_sign_of_a_nan_is_read_in_torch(function):
    x = torch.tensor([*SPECIAL, -math.nan, -3])
    partition, module = compiled(export(function, x), Settings(min_block_size=1))
    assert any("sign of a NaN" in reason.message for reason in partition.reasons.values())
    assert module(x).cpu().equal(function(x))


def test_signs_that_hide_no_nan_are_copied_in_the_engine():
    signs = torch.tensor([0.0, -0.0, math.nan, -math.nan, -2])
    table = {
        "constant": lambda x, whole: x.copysign(signs),
        "number": lambda x, whole: (x.copysign(-0.0), x.copysign(2)),
        "integers": lambda x, whole: (x.copysign(whole), x.copysign(whole > 0)),
    }
    check_table(table, torch.tensor([1, -2, 3, -4, math.inf]), torch.arange(-2, 3))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap_for_any_exponent(dtype):
    largest = torch.iinfo(dtype).max
    exponents = [0, 1, 63, 64, 127, 128, 200, 1001, largest // 3, largest, -1, -2]
    known = torch.tensor(exponents).to(dtype)
    table = {"given": torch.pow, "known": lambda x, y: x**known, "of 3": lambda x, y: 3**y}
    check_table(table, *pairs([0, 1, -1, 2, 3, -7, 127], dtype, exponents))


def test_float_remainders_are_exact():
    dividends, divisors = [1, -1, 0.3, 6.0, 1e4, -123456.7, 3e9], [0.1, -0.1, 0.3, 2 * math.pi, 7]
    check_table(by_name("fmod remainder"), *pairs(dividends, torch.float32, divisors), atol=0)


def test_floor_division_is_not_the_floor_of_the_rounded_quotient():
    x, y = pairs([1, -1, 0.9, 6.0], torch.float32, [0.1, -0.1, 0.3])
    check_table(by_name("floor_divide"), x, y)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_pairs_of_integers(dtype):
    table = {**ANY_DTYPE, **ANY_NUMBER, **BITS}
    table["trunc"] = lambda x, y: torch.div(x, y, rounding_mode="trunc")
    table["power"] = lambda x, y: (x ** (y % 5), (x % 3 - 1) ** y, x**3, x**0, 2 ** (y % 7))
    table["shifts"] = lambda x, y: (x << y, x >> y, x << 2, x >> 1, x & 15, x & 6, x | 6)
    table["unary"] = lambda x, y: (-x, x.abs(), x.sign(), x.relu(), x.floor(), x.signbit())
    check_table(table, *pairs([0, *WHOLE_NUMBERS], dtype, WHOLE_NUMBERS))


def test_int64_is_exact_beyond_floats():
    values = [2**62 + 1, -(2**62) - 3, 2**53 + 1, 3**20, -5]
    table = {**by_name("add mul floor_divide remainder fmod maximum eq lt"), **BITS}
    table["others"] = lambda x, y: (x >> 62, x >> 63, x.abs(), -x, (x % 4) ** 39, x.int())
    check_table(table, *pairs(values, torch.int64))


def test_pairs_of_bools():
    table = {**ANY_DTYPE, **BITS, "numbers": lambda x, y: (x + 1, x * 2.5, x / 2, x == 2, x & True)}
    check_table(table, *pairs([False, True], torch.bool))


def test_choosing_by_a_mask_that_a_constant_decides():
    table = {
        "never": lambda x: torch.where((x > 0) & False, x + 5, x),
        "always": lambda x: torch.where((x > 0) | torch.ones(3, dtype=torch.bool), x + 5, x),
    }
    check_table(table, torch.randn(3))


@pytest.mark.parametrize("dynamic", [None, [{0: Dim.AUTO}] * 2], ids=["fixed", "dynamic"])
def test_choosing_between_reshapes_of_one_value(dynamic):
    table = {
        "added axis": lambda x, y: torch.where(y > 0, x[None], x),
        "twice computed": lambda x, y: torch.where(y > 1, x.sin(), x.sin()[None]).sum(1),
        "by two ways": lambda x, y: torch.where((y > 2).view(-1), x.view(-1), x[None].view(-1)),
        "bools": lambda x, y: torch.where(y > 3, (x > 0)[None], x > 0),
    }
    check_table(table, torch.randn(4, 6), torch.randn(4, 6), dynamic=dynamic)


def test_promotion():
    table = {
        "rank 0 yields": lambda half, whole, single: (half * single, whole + single.long()),
        "kinds": lambda half, whole, single: (half + whole, whole * single, whole / whole),
        "numbers": lambda half, whole, single: (whole * 0.5, whole > 1.5, whole.clamp(1.5, 2.5)),
        "choice": lambda half, whole, single: torch.where(whole > 1, half, single),
        "two numbers": lambda half, whole, single: torch.where(whole > 1, 1, 2.5),
    }
    half, whole = torch.tensor([0.5, 2, -3]).half(), torch.tensor([1, 2, 3], dtype=torch.int32)
    check_table(table, half, whole, torch.tensor(1.5))


def test_scalars_outside_the_range_of_fp16():
    table = {
        "large": lambda x: (x * 1e5, x / 1e5, x * 100_000),
        "small": lambda x: (x * 1e-8, x / 1e-8),
        "comparison": lambda x: (x < 1e5, x == 0.01),
        "mask": lambda x: x.masked_fill(x > 1, -math.inf),
    }
    check_table(table, torch.tensor([0, 0.01, -0.5, 60000], dtype=torch.float16), atol=1e-7)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_casts(dtype):
    table = {str(to): lambda x, to=to: x.to(to) for to in (*FLOATS, *INTEGERS, torch.bool)}
    check_table(table, torch.tensor([0, 0.5, 1.9, -1.9, 127, 200, -200, 300]).to(dtype))


def test_a_cast_to_fp8_and_back():
    x = torch.tensor([0.001, -0.3, 17.0, 1000.0])
    check_table({"rounded": lambda x: x.clamp(-448, 448).to(torch.float8_e4m3fn).float()}, x)


def test_what_moves_fp8_builds_or_stays_in_torch():
    def moved(x, rows):
        filled = torch.zeros(2, 4, dtype=x.dtype)
        return x[1:].clone(), x[rows], torch.cat([x.t(), x, filled]), x.repeat(2, 1)

    x = torch.randn(4, 4).to(torch.float8_e4m3fn)
    with session_of(moved, x, torch.tensor([1]), min_block_size=1) as session:
        assert any("fp8" in reason.message for reason in session.partition().reasons.values())
        assert not any(build_messages(session))


def test_a_weight_in_fp8_is_widened_when_the_engine_is_built():
    weight = torch.randn(4).to(torch.float8_e4m3fn)
    check_table({"scaled": lambda x: x * weight.float()}, torch.randn(4))


def test_lgamma_stays_in_torch():
    [message] = reasons_for(torch.lgamma, torch.rand(3))
    assert message == "TensorRT has no layer for the function aten.lgamma.default."
