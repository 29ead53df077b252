"""A plan is mostly weights, so it is not searched whole."""

import pytest
import torch
from torch import nn

from compiler.device import kernels
from compiler.device.kernels import kernels_in, without_weights
from compiler.engine.builder import build_engine
from tests.support import sole_source


@pytest.fixture
def spec():
    return sole_source(nn.Sequential(nn.Linear(512, 512), nn.Softmax(1)), torch.ones(4, 512))


def test_the_kernels_are_all_outside_the_weights(spec, monkeypatch):
    plan = build_engine(spec, keep=False).plan
    assert len(without_weights(plan)) <= len(plan) - 512 * 512 * 4
    found = list(kernels_in(plan))
    monkeypatch.setattr(kernels, "without_weights", memoryview)
    assert found and found == list(kernels_in(plan))


def test_a_plan_that_is_laid_out_otherwise_is_searched_whole(spec):
    plan = bytes(build_engine(spec, keep=False).plan)
    for other in (b"", b"x" + plan[1:], plan + bytes(1000)):
        assert len(without_weights(other)) == len(other)
