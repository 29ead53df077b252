"""Clamp bounds in fp16."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.lowering.low_precision import Lowered


@pytest.mark.parametrize(
    ("model", "bounds"),
    [
        (lambda x: x.clamp(-1e9, 1e9), (-65504, 65504)),
        (lambda x: x.clamp(-1, 1e9), (-1, 65504)),
        (lambda x: x.clamp(-1e9, 2), (-65504, 2)),
        (lambda x: x.clamp(max=1e9), (None, 65504)),
        (lambda x: x.clamp(-1e9, math.inf), (-65504, math.inf)),
        (lambda x: x.clamp_min(-100_000), (-65504,)),
        (lambda x: F.hardtanh(x, 0, 1e6), (0, 65504)),
    ],
)
def test_each_bound_of_a_clamp_is_brought_in_by_itself(model, bounds):
    low = Lowered(model, torch.randn(4))
    [clamp] = (node for node in low.graph.ops if node not in low.casts)
    assert (clamp.value.dtype, clamp.args[1:]) == ("float16", bounds)
    low.assert_close()


@pytest.mark.parametrize(
    "settings", [{"fp32_ops": "clamp"}, {"precision": "bf16"}, {"skip_passes": "clamp-fp16"}]
)
def test_other_clamps_are_left_alone(settings):
    low = Lowered(lambda x: x.clamp(-1e9, 1e9), torch.randn(4), **settings)
    assert low.graph["clamp"].args[1:] == (-1e9, 1e9)


def test_the_clamp_rule_covers_a_model_exported_in_fp16():
    low = Lowered(lambda x: x.clamp(max=1e9), torch.randn(4).half(), precision="fp32", run=False)
    assert low.graph["clamp"].args[1:] == (None, 65504)
