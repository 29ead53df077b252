"""Large values do not widen the tolerance of small ones beside them."""

import pytest
import torch
import torch.nn.functional as F

from compiler.program.compare import TOLERANCES, Tolerance, compare
from compiler.program.scales import absolute_tolerances, magnitude

FP16 = TOLERANCES["float16"]


def masked(fill, allowed=0.3, added=False):
    small = torch.rand(64, 100) < allowed
    logits = torch.randn(64, 100)
    return torch.where(small, logits, fill + logits * added), small


def scaled(shape, index, factor=1000):
    small = torch.zeros(shape, dtype=torch.bool)
    small[index] = True
    values = torch.rand(shape)
    return torch.where(small, values, values * factor), small


def boxes_and_scores_under_a_mask():
    values, small = scaled((200, 5), (..., 4))
    kept = torch.rand(200, 1) < 0.3
    return torch.where(kept, values, -1e9), small & kept


def zeros_and_fill():
    small = torch.ones(8, 8).tril().bool()
    return torch.where(small, 0, -1e4), small


MIXTURES = {
    "a mask": lambda: masked(-1e4),
    "a mild mask": lambda: masked(-100),
    "a positive fill": lambda: masked(1e9),
    "an added mask": lambda: masked(-1e4, added=True),
    "nearly all masked": lambda: masked(-1e4, allowed=0.001),
    "a column": lambda: scaled((200, 5), (..., 4)),
    "a column of few rows": lambda: scaled((4, 5), (..., 4)),
    "a row": lambda: scaled((6, 64), 2, 30),
    "a token": lambda: scaled((3, 7, 32), (1, 2), 30),
    "channels first": lambda: scaled((1, 6, 300), (0, slice(4, 6))),
    "a channel of one image": lambda: scaled((2, 3, 8, 8), (1, 0), 50),
    "three scales": boxes_and_scores_under_a_mask,
    "zeros and a fill": zeros_and_fill,
}


@pytest.mark.parametrize("name", MIXTURES)
def test_small_values_are_held_to_their_own_scale(name):
    torch.manual_seed(0)
    expected, small = MIXTURES[name]()
    assert compare("x", expected, expected.bfloat16().float(), FP16).passed
    wrong = compare("x", expected, expected + 0.15 * small, FP16)
    assert wrong.mismatches == small.sum()
    assert wrong.atol < 0.1
    assert absolute_tolerances(expected, 1.0).max() <= magnitude(expected)


def test_a_given_atol_holds_for_every_element():
    torch.manual_seed(0)
    expected, small = masked(-1e4)
    assert compare("x", expected, expected + 0.15 * small, Tolerance(0, atol=0.2)).passed


@pytest.mark.parametrize("variety", [0, 1e-3, 1e-2, 1])
@pytest.mark.parametrize("after", [torch.clone, F.relu, F.gelu, lambda y: (2 * y).softmax(-1)])
def test_rounding_passes_however_alike_the_rows_are(variety, after):
    torch.manual_seed(0)
    x, weight = torch.randn(1, 64) + variety * torch.randn(32, 64), torch.randn(500, 64) / 8
    weight[7] /= 100
    rounded = F.linear(x.half().float(), weight.half().float())
    assert compare("x", after(F.linear(x, weight)), after(rounded), FP16).passed


def test_a_channel_that_cancels_is_allowed_what_rounding_does_to_it_and_no_more():
    torch.manual_seed(0)
    expected, small = scaled((200, 5), (..., 4))
    actual, rounded = (expected + 0.1 * torch.randn(200, 5) for _ in range(2))
    assert not compare("x", expected, actual, FP16).passed
    assert compare("x", expected, actual, FP16, rounded).passed
    assert not compare("x", expected, actual + 3 * small, FP16, rounded).passed
    assert not compare("x", expected, expected + 100 * small, FP16, expected + 100).passed


def test_a_mask_that_rounding_tips_is_not_noise():
    torch.manual_seed(0)
    expected, small = masked(-1e4)
    tipped = expected.clone()
    tipped[0] = -1e4
    assert not compare("x", expected, expected + 0.15 * small, FP16, tipped).passed
