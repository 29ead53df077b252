"""Constant folding stores what is repeated once, so that no engine grows with the batch."""

import pytest
import torch
from torch.nn import functional

from compiler.engine.builder import build_engine
from tests.lowering.lowering_support import Holder, lowered
from tests.support import sole_source
from tools import op_cases


def sine_positions(m, x):
    mask = torch.ones(len(x), 8, 8)
    angles = mask.cumsum(1)[..., None] / m.w[0, :32].exp()
    return x + torch.stack([angles.sin(), angles.cos()], 4).flatten(3).flatten(1, 2)


FORMS = {
    "positions": lambda m, x: x + functional.embedding(torch.arange(64).expand(len(x), -1), m.w),
    "token types": lambda m, x: x + functional.embedding(torch.zeros(len(x), 64).long(), m.w),
    "sine positions": sine_positions,
    "queries": lambda m, x: torch.cat([x, functional.linear(m.w.repeat(len(x), 1, 1), m.w)], 1),
    "weights": lambda m, x: torch.bmm(x, m.w.expand(len(x), -1, -1)),
    "weights on the left": lambda m, x: torch.bmm(m.w.expand(len(x), -1, -1).mT, x),
    "batch second": lambda m, x: x.transpose(0, 1) * m.w[:, None].repeat(1, len(x), 1).sin(),
    "along the batch": lambda m, x: x * m.w.expand(len(x), -1, -1).cumsum(0),
    "stacked": lambda m, x: x * torch.stack([m.w] * len(x)),
    "repeated twice": lambda m, x: x * m.w[0].expand(len(x), -1).repeat(64, 1, 1).transpose(0, 1),
    "filled": lambda m, x: m.w.expand(len(x), -1, -1).masked_fill(x > 0, 2),
    "returned": lambda m, x: (x + 1, m.w.expand(len(x), -1, -1).lgamma()),
}


@pytest.mark.parametrize("name", FORMS)
def test_what_is_stored_does_not_grow(name):
    model = Holder(FORMS[name], w=torch.randn(64, 64) / 8)
    lowering = lowered(model, torch.randn(12, 64, 64))
    weights = [node.meta["weight"] for node in lowering.program.graph.find_nodes(op="get_attr")]
    assert sum(weight.shape.numel() for weight in weights) <= 64 * 64
    assert not {"embedding", "lgamma", "linear"} & set(lowering.ops)


def test_a_repeat_that_is_left_also_feeds_a_folded_node():
    def function(m, x):
        repeated = m.w.repeat(len(x), 1).view(x.shape)
        return repeated * x + repeated.sum(0).sin()

    lowering = lowered(Holder(function, w=torch.randn(64, 64)), torch.randn(12, 64, 64))
    assert "repeat" in lowering.ops and "sin" not in lowering.ops


def test_an_op_that_no_engine_could_run_is_still_folded():
    model = Holder(lambda m, x: x * m.w.repeat(1, 4, 1).lgamma(), w=torch.rand(4, 16, 64))
    assert lowered(model, torch.randn(4, 64, 64)).ops == ["mul"]


def test_kernels_and_masks_stay_constants():
    def function(m, x):
        blurred = functional.conv2d(x, m.w.repeat(512, 1, 1, 1), groups=512).flatten(1, 2)[:, :96]
        mask = torch.ones(96, 96).tril().bool().expand(2, -1, -1)
        return functional.scaled_dot_product_attention(blurred, blurred, blurred, mask)

    lowering = lowered(Holder(function, w=torch.rand(1, 1, 3, 3)), torch.randn(2, 512, 4, 4))
    assert lowering.ops == ["conv2d", "flatten", "slice", "scaled_dot_product_attention"]


def test_the_engine_does_not_grow():
    cases = map(op_cases.batch_sized_constant, (4, 64))
    small, large = (len(build_engine(sole_source(c.module, *c.inputs)).plan) for c in cases)
    assert large < small + 128 * 128 * 4  # less than one more sample
