import pytest
import torch
from torch import nn, randn

from tests.convert.layer_cases import Each, check, randomized
from tests.lowering.lowering_support import Lowering, lowered
from tests.support import export, session_of
from tools.op_cases import Model


def block(conv, norm=nn.BatchNorm2d, **settings):
    return nn.Sequential(conv, randomized(norm(4, **settings))).eval()


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = block(nn.Conv2d(4, 4, 1))

    def forward(self, x):
        y = self.conv(x)
        return self.norm(y) + y


def ops_of(model, x, **settings):
    return Lowering(export(model, x), **settings).ops


def test_it_folds_in_low_precision_only():
    model = Each(
        block(nn.Conv2d(4, 4, 3, groups=2), eps=0.5),
        block(nn.Conv2d(4, 4, 3, padding="same", bias=False), affine=False),
    )
    x = randn(2, 4, 5, 5)
    assert "batch_norm" in ops_of(model, x)
    assert "batch_norm" not in ops_of(model, x, precision="fp16")
    check(model, x, precision="fp16")
    assert ops_of(model.half(), x.half()) == ["conv2d"] * 2
    check(model, x.half())


def without_variance():
    model = block(nn.Conv2d(4, 4, 1), eps=1e-12)
    model[1].running_mean[0] = model[1].running_var[0] = 0
    return model


@pytest.mark.parametrize(
    "make",
    [
        Shared,
        without_variance,
        lambda: block(nn.ConvTranspose2d(4, 4, 1)),
        lambda: block(nn.Conv2d(4, 4, 1), track_running_stats=False),
    ],
)
def test_what_it_leaves_alone(make):
    assert "batch_norm" in ops_of(make(), randn(2, 4, 3, 3), precision="fp16")


@pytest.mark.parametrize("op", ["batch_norm", "conv2d"])
def test_either_op_can_still_be_excluded(op):
    model, x = block(nn.Conv2d(4, 4, 1)).half(), randn(1, 4, 3, 3).half()
    with session_of(model, x, exclude_ops=(op,)) as session:
        assert [reason.code for reason in session.partition().reasons.values()] == ["excluded"]


def frozen(function, scale=1.0):
    statistics = torch.rand(2, 4, 1, 1) + 0.5
    return Model(function, conv=nn.Conv2d(3, 4, 1), a=statistics[0] * scale, b=statistics[1, None])


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x) * m.a.rsqrt() + (m.b - m.a),
        lambda m, x: m.b + m.a * ((m.conv(x) - m.b) / m.a.sqrt()),
    ],
)
def test_a_frozen_norm_folds(function):
    assert lowered(frozen(function), torch.randn(2, 3, 4, 4)).ops == ["conv2d"]


@pytest.mark.parametrize(
    ("function", "scale"),
    [
        (lambda m, x: m.conv(x) * m.a.flatten() + m.b, 1),  # along the width
        (lambda m, x: m.a / m.conv(x) + m.b, 1),
        (lambda m, x: (y := m.conv(x)) * m.a + y, 1),
        (lambda m, x: m.conv(x) * m.a + m.b, 5000),
    ],
)
def test_what_only_resembles_a_frozen_norm_stays(function, scale):
    assert len(lowered(frozen(function, scale), torch.randn(2, 3, 4, 4)).ops) == 3
