"""What counts as the same result."""

import math

import pytest
import torch

from compiler.program.compare import TOLERANCES, Tolerance, compare

tensor = torch.tensor
MASK = torch.finfo(torch.float32).min


@pytest.mark.parametrize("kind", ["float32", "tf32"])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_one_percent_fails_in_fp32_at_any_scale(kind, scale):
    x = torch.randn(1000) * scale
    assert compare("x", x, x * 1.0001, TOLERANCES[kind]).passed
    assert not compare("x", x, x * 1.01, TOLERANCES[kind]).passed


@pytest.mark.parametrize(
    ("expected", "actual", "passed"),
    [
        (tensor([2**60]), tensor([2**60 + 1]), False),
        (tensor([True]), tensor([False]), False),
        (tensor(1.0), tensor([1.0]), False),
        (tensor(1.0), tensor(1.0).half(), False),
        (tensor([math.nan, math.inf]), tensor([math.nan, math.inf]), True),
        (tensor([math.nan, 1.0]), tensor([1.0, math.nan]), False),
        (tensor([math.inf]), tensor([-math.inf]), False),
        (tensor([MASK, MASK, 1.0]), tensor([MASK, MASK, 2.0]), False),
        (tensor([1j]), tensor([-1j]), False),
        (torch.empty(0, 2), torch.empty(0, 2), True),
        (3, tensor(3), False),
        (3, 3, True),
        (None, None, True),
        (None, 0, False),
    ],
)
def test_verdicts(expected, actual, passed):
    assert compare("x", expected, actual, TOLERANCES["bfloat16"]).passed == passed


def test_the_worst_element_is_located():
    expected = torch.ones(3, 4)
    actual = expected.clone()
    actual[0, 1], actual[2, 3] = 1.25, 1.5
    found = compare("x", expected, actual, Tolerance(0, atol=0.1))
    assert (found.worst_index, found.max_abs_error, found.mismatches) == ((2, 3), 0.5, 2)
    assert compare("x", expected, actual, Tolerance(0, atol=0.6)).passed
