"""Ops that are right alone, and that TensorRT gets wrong once it fuses them.

Only a GPU shows the wrong numbers. Without one, the layers that avoid them are checked.
"""

import math
from functools import reduce

import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from compiler.convert import network, registry
from compiler.device.kernels import kernels_in
from compiler.engine.builder import build_engine
from compiler.settings.options import Settings
from tests.support import assert_matches, check_converts, compiled, export, layer_kinds, sole_source
from tools.chains.generator import Chain, chain_for
from tools.chains.judge import fault_of

CONFUSED_VIEWS = {
    "first row": (lambda x: (x - x[:, :1]).sum(2), (20, 30, 40)),
    "selected row": (lambda x: (x - x[:, 0].exp().unsqueeze(1)).softmax(2), (4, 30, 40)),
    "equal offsets": (lambda x: (x[:, 1:] - x[:, 1:2]).sum(2), (4, 30, 40)),
    "step": (lambda x: (x[:, :15] - x[:, ::2]).sum(2), (4, 30, 40)),
    "flip": (lambda x: (x[:, :10].flip(1) - x[:, 9:19]).sum(2), (4, 30, 40)),
    "column and row": (lambda x: (x - x.T).abs().sum(1), (30, 1)),
    "axes put back": (lambda x: ((y := x[0].exp())[:, None] - y[None]).sum(1), (1, 30, 9)),
    "step after a mean": (lambda x: x.mean(2, True)[:, ::2], (16, 3, 16, 8)),
    "product with a row": (lambda x: x @ x[:, :1].mT, (4, 30, 40)),
    "short mean": (lambda x: (x - x.mean(1, True)).square().sum(), (8, 3, 5)),
    "short softmax": (lambda x: x.softmax(1).square().sum(), (8, 3, 5)),
    "short norm": (lambda x: functional.layer_norm(x, [3]).relu().sum((1, 2)), (4, 9, 3)),
    "short product": (lambda x: (x @ x).sum((1, 2)), (9, 3, 3)),
    "cross entropy": (lambda x: functional.cross_entropy(x, x.sigmoid()), (2, 3, 1, 2, 3)),
}
SAFE_VIEWS = {
    "long mean": (lambda x: (x - x.mean(1).unsqueeze(1)).square().sum(), (8, 30, 5)),
    "heads": (lambda x: functional.scaled_dot_product_attention(*x.unbind()), (3, 1, 2, 16, 8)),
    "new axes": (lambda x: (x[:, None] - x[None]).sum(2), (30, 9)),
    "differences": (lambda x: (x[:, 1:] - x[:, :-1]).sum(), (8, 30)),
}
REPEATED = {
    "sinkhorn": lambda x: functional.normalize(functional.normalize(x, 1, 1), 1, 2),
    "softmax": lambda x: (x * 4).softmax(1),
    "product": lambda x: torch.sin(x @ x.mT),
    "first row": lambda x: (x - x[:, :1] / 2).tanh(),
}


@pytest.mark.parametrize("name", CONFUSED_VIEWS)
def test_a_view_at_risk_is_read_through_a_gather(name):
    model, shape = CONFUSED_VIEWS[name]
    assert "GATHER" in layer_kinds(model, randn(shape))
    check_converts(model, randn(shape))


@pytest.mark.parametrize("name", SAFE_VIEWS)
def test_other_views_cost_no_gather(name):
    model, shape = SAFE_VIEWS[name]
    assert "GATHER" not in layer_kinds(model, randn(shape))
    check_converts(model, randn(shape))


def test_views_of_a_dynamic_tensor():
    def model(x):
        return (x - x[:, -1:]).abs().sum(1), (x - x[:1, :1]).abs().sum()

    sizes = {axis: torch.export.Dim(f"size{axis}", max=64) for axis in range(2)}
    check_converts(model, randn(9, 30), dynamic=[sizes], also=[(randn(20, 11),)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", REPEATED)
def test_a_chain_of_unrolled_layers_is_cut_into_kernels(name, dtype):
    def model(x):
        return reduce(lambda y, _: REPEATED[name](y), range(8), x)

    x = (randn(5, 4, 4) * 0.5).softmax(2).to(dtype)
    assert "CUMULATIVE" not in layer_kinds(REPEATED[name], x)
    assert "CUMULATIVE" in layer_kinds(model, x)  # first, or the build could be endless
    check_converts(model, x)


@pytest.mark.gpu
def test_tensorrt_still_confuses_views(monkeypatch, tmp_path):
    """When this fails on every supported release, ``view_guard`` can go."""
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(network, "guard_inputs", lambda kind, args, settings: args)
    model, shape = CONFUSED_VIEWS["first row"]
    x = randn(shape)
    partition, module = compiled(export(model, x), Settings(require_full_compilation=True))
    with pytest.raises(AssertionError, match="result 0"):
        assert_matches(module, partition, model, x)


def restacked(x, axis):
    """Rotary positions in pairs, or with another axis, the like."""
    first, second = x.unflatten(axis, (-1, 2)).unbind(axis)
    return torch.stack([first - second, first + second], axis).flatten(axis - 1, axis)


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("has_values", [True, False])
def test_queries_that_are_stacked_again_stay_so(axis, has_values):
    """TensorRT leaves out all between the product and the scores, or with no values, fails."""
    weight = randn(48, 16) / 4

    def attention(x):
        query, key, value = (x @ weight.T).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        scores = restacked(query, axis) @ restacked(key, axis).mT
        return scores.softmax(-1) @ value if has_values else scores

    x = randn(2, 16, 16)
    check_converts(attention, x)
    kernels = kernels_in(build_engine(sole_source(attention, x)).plan)
    assert {"sub", "sub_1"} <= {node for kernel in kernels for node in kernel.nodes}


@pytest.mark.parametrize("value", [1.0, -0.0, -math.inf, 3, True])
def test_selects_between_one_number_and_itself(value):
    """Given two of them, TensorRT reads 1.0 as 1,065,353,216."""

    def function(x):
        return [torch.where(x < 0, value, value) * factor for factor in (1, x)]

    check_converts(function, randn(6))
    assert "SELECT" not in layer_kinds(function, randn(6))


@pytest.mark.parametrize("eps", [1e-6, 1e-5, 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_group_norm_after_a_convolution_keeps_its_epsilon(eps, dtype):
    model = nn.Sequential(nn.Conv2d(8, 64, 3, bias=False), nn.GroupNorm(4, 64, eps), nn.SiLU())
    check_converts(model.to(dtype), (randn(2, 8, 10, 10) * eps**0.5).to(dtype))


def test_group_norm_of_single_values():
    check_converts(lambda x: functional.group_norm(x, 3) + x, randn(2, 3))


def test_a_flip_of_one_element_after_a_reduction():
    check_converts(lambda x: (x.T @ x).mean(0, True).flip(0), randn(64, 64))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 60), marks=pytest.mark.slow)])
def test_random_chains(seeds):
    chains = map(chain_for, seeds)
    assert not {str(chain): fault for chain in chains if (fault := fault_of(chain))}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 12), marks=pytest.mark.slow)])
def test_random_chains_like_models(seeds):
    chains = (chain_for(seed, "model") for seed in seeds)
    assert not {str(chain): fault for chain in chains if (fault := fault_of(chain))}


def test_a_chain_shows_a_faulty_converter(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    registry.converter("aten.tanh.default")(lambda net, x: net.unary("SIN", x))
    chain = Chain(0, (4, 5), torch.float32, False, ("v0 = x.tanh()", "v1 = v0 - y"))
    assert fault_of(chain).startswith("off by")
