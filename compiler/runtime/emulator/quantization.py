"""Symmetric quantization to int8 and fp8, and weights in int4."""

import torch
from torch import Tensor

from compiler.program.blocks import are_blocks, spread
from compiler.runtime.emulator.layer_step import LayerStep, along, require, torch_dtype
from compiler.runtime.emulator.registry import emulates


@emulates("QUANTIZE")
def quantize(step: LayerStep) -> Tensor:
    dtype = torch_dtype(step.layer.to_type)
    scaled = step.operand().float() / _scale(step)
    if dtype.is_floating_point:
        # TensorRT saturates, where fp8 itself would overflow to NaN.
        return scaled.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    return scaled.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


@emulates("DEQUANTIZE")
def dequantize(step: LayerStep) -> Tensor:
    return (step.operand().float() * _scale(step)).to(torch_dtype(step.layer.to_type))


def _scale(step: LayerStep) -> Tensor:
    value, scale, zero_point = step.operand(), step.operand(1).float(), step.optional(2)
    require(zero_point is None or not zero_point.float().any(), "the zero point must be zero")
    require((scale > 0).all(), "the scale must be positive")
    if scale.numel() == 1:
        return scale.reshape(())
    axis = step.layer.axis
    if scale.dim() > 1:
        shapes = f"{tuple(scale.shape)} scales for a {tuple(value.shape)} tensor"
        require(are_blocks(scale.shape, value.shape), shapes)
        blocked = [i for i, count in enumerate(scale.shape) if count != value.shape[i]]
        require(blocked in ([], [axis]), f"{shapes}: the blocks must lie along axis {axis}")
        return spread(scale, value.shape)
    require(0 <= axis < value.dim(), f"a scale per channel needs an axis, not {axis}")
    require(
        len(scale) == value.shape[axis], f"{len(scale)} scales for {value.shape[axis]} channels"
    )
    return along(scale, axis, value.dim())
