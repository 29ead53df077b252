"""Products whose inner axis TensorRT pads. A kernel's name lists its steps, so no GPU is needed."""

import re

import pytest
import torch
from torch import nn, rand
from torch.nn import functional

from compiler.convert import network
from compiler.engine.builder import build_engine
from tests.support import check_converts, layer_kinds, sole_source

WEIGHT = torch.linspace(-1, 1, 16 * 7).reshape(16, 7)
AT_RISK = {
    "logarithm": (lambda x, y: x.log() @ y, "Log"),
    "second operand": (lambda x, y: x @ y.log(), "Log"),
    "weights": (lambda x, y: functional.linear(x.log() * 2 + 1, WEIGHT), "Log"),
    "root": (lambda x, y: (x - 0.5).sqrt() @ y, "Sqrt"),
    "negative power": (lambda x, y: x**-2.5 @ y, "Pow"),
    "both bounded": (lambda x, y: x.cos() @ (y + 2), "Cos"),
    "einsum": (lambda x, y: torch.einsum("ik,kj", x.log(), y), "Log"),
}
"""Each model, and the step of a kernel that must not follow the padding."""
SAFE = {
    "even length": lambda x, y: x[:, :6].repeat(1, 2).log() @ y[:6].repeat(2, 1).log(),
    "one operand shifted": lambda x, y: functional.linear(x.sigmoid() ** 3 + 1, WEIGHT),
    "attention": lambda x, y: x.softmax(1) @ (y + 1),
    "root mean square": lambda x, y: functional.rms_norm(x, [7]) @ y,
}


def operands(length=7):
    return rand(16, length) + 1, rand(length, 16) + 1


def pads_before(step, model, dynamic=None):
    plan = build_engine(sole_source(model, *operands(), dynamic=dynamic), keep=False).plan
    return bool(re.search(rf"__myl_[A-Za-z]*Conc[A-Za-z]*{step}".encode(), plan))


@pytest.mark.parametrize("name", AT_RISK)
def test_padding_stays_after_the_pointwise_layers(name):
    model, step = AT_RISK[name]
    assert not pads_before(step, model)
    check_converts(model, *operands())


@pytest.mark.parametrize("name", AT_RISK)
def test_tensorrt_still_moves_the_padding(name, monkeypatch):
    """When this fails on every supported release, ``padding_guard`` can go."""
    monkeypatch.setattr(network, "guard_operands", lambda kind, args: args)
    model, step = AT_RISK[name]
    assert pads_before(step, model)


def test_a_dynamic_inner_axis():
    length = torch.export.Dim("length", max=64)
    model, dynamic = AT_RISK["logarithm"][0], [{1: length}, {0: length}]
    assert not pads_before("Log", model, dynamic)
    check_converts(model, *operands(8), dynamic=dynamic, also=[operands(9)])


@pytest.mark.parametrize("between", [nn.BatchNorm1d(16).eval(), lambda x: x @ WEIGHT[:7]])
def test_the_risk_is_followed_through_other_layers(between):
    def model(x, y):
        return between(x[None].cos()) @ (y + 1)

    assert "GATHER" in layer_kinds(model, *operands())
    check_converts(model, *operands())


@pytest.mark.parametrize("name", SAFE)
def test_other_products_cost_no_gather(name):
    assert "GATHER" not in layer_kinds(SAFE[name], *operands())
    check_converts(SAFE[name], *operands())
