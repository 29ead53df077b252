"""Layers that rescale values by weights or by their own statistics."""

import torch
from torch import Tensor
from torch.nn import functional

from compiler.device.layers import read_setting
from compiler.runtime.emulator.layer_step import (
    LayerStep,
    along,
    masked_axes,
    require,
    require_broadcastable_to,
)
from compiler.runtime.emulator.registry import emulates


@emulates("SCALE", in_fp32=True)
def scale(step: LayerStep) -> Tensor:
    value = step.operand()
    for role, apply in (("scale", torch.mul), ("shift", torch.add), ("power", torch.pow)):
        weights = step.weights(role)
        if weights is not None:
            value = apply(value, weights.reshape(_coefficient_shape(step)))
    return value


def _coefficient_shape(step: LayerStep) -> tuple[int, ...]:
    mode = step.layer.mode.name
    if mode == "UNIFORM":
        return ()
    channels, *rest = step.operand().shape[step.layer.channel_axis :]
    return (channels, *(rest if mode == "ELEMENTWISE" else [1] * len(rest)))


@emulates("NORMALIZATION", in_fp32=True)
def normalization(step: LayerStep) -> Tensor:
    value, gain, bias = step.operands()
    require(gain.shape == bias.shape, "the scale and bias differ in shape")
    axes, groups = masked_axes(step.layer.axes, value.dim()), step.layer.num_groups
    if groups == 1:
        normalized = _standardize(value, axes, step.layer.epsilon)
    else:
        normalized = _standardize_groups(value, axes, groups, step.layer.epsilon)
        if not read_setting(step.layer, "is_v2"):
            gain, bias = (_per_channel(each, groups, value) for each in (gain, bias))
    require_broadcastable_to(gain, value.shape)
    return normalized * gain + bias


def _standardize(value: Tensor, axes: list[int], epsilon: float) -> Tensor:
    require(axes, "the axes mask is empty")
    centered = value - value.mean(axes, keepdim=True)
    return centered / torch.sqrt(centered.square().mean(axes, keepdim=True) + epsilon)


def _standardize_groups(value: Tensor, axes: list[int], groups: int, epsilon: float) -> Tensor:
    require(axes == list(range(2, value.dim())), "with groups, mask all axes after the channels")
    require(value.shape[1] % groups == 0, f"{groups} groups do not divide the channels")
    grouped = value.unflatten(1, (groups, -1)).flatten(2)
    return _standardize(grouped, [2], epsilon).reshape(value.shape)


def _per_channel(per_group: Tensor, groups: int, value: Tensor) -> Tensor:
    count = per_group.numel()
    require(count in (1, groups), f"version 1 takes a scale per group: {groups}, not {count}")
    return along(per_group.reshape(-1).repeat_interleave(value.shape[1] // count), 1, value.dim())


@emulates("LRN", in_fp32=True)
def local_response_normalization(step: LayerStep) -> Tensor:
    layer, value = step.layer, step.operand()
    images = value.reshape(-1, *value.shape[-3:])
    result = functional.local_response_norm(
        images, layer.window_size, layer.alpha, layer.beta, layer.k
    )
    return result.reshape(value.shape)
