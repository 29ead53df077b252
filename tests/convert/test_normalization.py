import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from compiler.convert.families import normalization
from tests.convert.layer_cases import Each, check, check_resizable, randomized, reason_for

aten = torch.ops.aten
SHAPES = [(3, 4), (2, 4, 6), (2, 4, 5, 6), (2, 4, 3, 5, 6)]


def norms(shape):
    count = max(len(shape) - 2, 1)
    batch, instance = getattr(nn, f"BatchNorm{count}d"), getattr(nn, f"InstanceNorm{count}d")
    parts = [
        batch(4, eps=0.1),
        batch(4, affine=False),
        batch(4, track_running_stats=False),
        nn.LayerNorm(shape[-1], eps=0.1),
        nn.LayerNorm(shape[-1], bias=False),
        nn.LayerNorm(shape[-1], elementwise_affine=False),
        nn.RMSNorm(shape[-1]),
        nn.GroupNorm(1, 4),
        nn.GroupNorm(2, 4, eps=0.1),
        nn.GroupNorm(2, 4, affine=False),
    ]
    if len(shape) > 2:
        parts += [instance(4), instance(4, affine=True), instance(4, track_running_stats=True)]
    return randomized(Each(*parts))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_norms(shape):
    check(norms(shape), randn(shape) + 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision(dtype):
    check(norms(SHAPES[2]).to(dtype), randn(SHAPES[2]).to(dtype))


def test_dynamic():
    check_resizable(norms(SHAPES[2]), SHAPES[2], [0, 2], (3, 4, 7, 6))
    over_dynamic_axes = Each(lambda x: functional.layer_norm(x, x.shape[1:]))
    check_resizable(over_dynamic_axes, (2, 4, 6), [1, 2], (2, 3, 9))


def test_a_tensorrt_without_the_second_normalization_layer(monkeypatch):
    monkeypatch.setattr(normalization, "_has_version_2", lambda net: False)
    check(norms((5, 4, 2, 3)), randn(5, 4, 2, 3))


def test_the_forms_that_give_statistics():
    def native(x, weight, bias, mean, variance):
        stored = (weight, bias, mean, variance)
        return (
            aten.native_layer_norm(x, [4, 4], None, None, 1e-3),
            aten.native_group_norm(x, weight, bias, 2, 4, 4, 2, 1e-3),
            aten._native_batch_norm_legit_no_training(x, *stored, 0.1, 1e-3)[0],
            aten._native_batch_norm_legit(x, weight, bias, True, 0.1, 1e-3),
            aten._native_batch_norm_legit_functional(x, *stored, True, 0.1, 1e-3),
            torch._weight_norm(x, weight[None, None], 2),
            torch._weight_norm(x, weight[:, None][None], 1),
            torch._weight_norm(x, weight[0], -1),
        )

    check(native, randn(2, 4, 4), randn(4), randn(4), randn(4), torch.rand(4))


@pytest.mark.parametrize(
    ("dtype", "eps"), [(torch.float32, 1e-3), (torch.float16, 1e-5), (torch.float16, 1e-12)]
)
def test_a_channel_without_variance(dtype, eps):
    model, x = randomized(nn.BatchNorm2d(2, eps=eps)).to(dtype), randn(1, 2, 4, 4).to(dtype)
    model.running_var[0], model.running_mean[0] = 0, 0 if eps < 1e-9 else 3
    x[:, 0] = model.running_mean[0]
    check(model, x)


def test_rms_norm_of_small_and_large_fp16_values():
    x = randn(3, 8) * torch.tensor([[1e-3], [1], [1e3]])
    check(lambda x: functional.rms_norm(x, [8]), x.half())


def test_updating_statistics_is_left_to_pytorch():
    def update(x, mean, variance):
        return functional.instance_norm(x, mean, variance, use_input_stats=True)

    assert "instance_norm" in reason_for(update, randn(2, 3, 4), randn(3), torch.rand(3)).message
