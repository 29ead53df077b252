"""Verify and bisect pass ties and the noise of cancellation, and fail what hides beside them."""

import pytest
import torch
import torch.nn.functional as F

from compiler.convert import registry
from compiler.convert.families import sorting
from tests.support import export
from tests.verifying.verifying_support import FP16, OVERFLOWING, normalize, opened, verified
from trtviz.bisection import bisect

X = torch.rand(64, 16, generator=torch.Generator().manual_seed(0))


def detect(x):
    """Most of the best scores are zeros, which tie."""
    heat = x[None, None, :10, :10]
    scores, places = (heat * (F.max_pool2d(heat, 3, 1, 1) == heat)).flatten().topk(30)
    return scores, places, x.flatten()[places]


def cancelling(x):
    return torch.cat([x * 100, x[:, :1] * 100.5 - x[:, :1] * 100], -1)


def test_tied_scores_pass_with_all_that_they_select():
    result = verified(export(detect, X))
    assert result.passed
    assert [output.cause for output in result.outputs] == [None, "ties", "ties"]
    assert all(value.passed for block in result.blocks for value in block.values)


def test_a_wrong_index_among_ties_fails(monkeypatch):
    def rolled(net, x, k, dim, largest, is_sorted):
        values, indices = sorting.topk(net, x, k, dim, largest, is_sorted)
        return values, (indices + 1) % 100

    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.topk.default")(rolled)
    assert [output.passed for output in verified(export(detect, X)).outputs] == [True, False, False]


def test_a_metric_counts_every_flipped_index():
    path = export(lambda x: (x * 1e-3 + 1).argmax(-1), X)
    assert verified(path, **FP16).passed
    assert not verified(path, metrics=["atol:0"], **FP16).passed


@pytest.mark.parametrize("model", [detect, cancelling])
def test_bisect_agrees_that_nothing_is_wrong(model):
    path = export(model, X)
    assert verified(path, **FP16).passed
    with opened(path, **FP16) as session:
        assert bisect(session).fault is None


def test_an_overflow_beside_large_values_fails():
    path = export(lambda x: torch.cat([x * 500, normalize(x * 900)[:, :1]], -1), X)
    assert [output.cause for output in verified(path, **OVERFLOWING).outputs] == ["overflow"]


def test_the_rounding_of_large_values_does_not_pass_for_the_cause():
    path = export(lambda x: torch.cat([x.sigmoid() * 6400, normalize(x * 900)[:, :1]], -1), X)
    assert [output.cause for output in verified(path, **OVERFLOWING).outputs] == ["overflow"]
