"""Layers that combine the elements along some axes."""

import math

import torch
from torch import Tensor

from compiler.runtime.emulator.layer_step import (
    LayerStep,
    integers,
    masked_axes,
    require,
    single_axis,
    torch_dtype,
)
from compiler.runtime.emulator.registry import emulates

_LARGEST_K = 3840


@emulates("REDUCE", in_fp32=True)
def reduce(step: LayerStep) -> Tensor:
    value, operation = step.operand(), step.layer.op.name
    require(value.dtype != torch.bool, "a reduction does not take bool")
    axes = masked_axes(step.layer.axes, value.dim())
    count = math.prod(value.shape[axis] for axis in axes)
    for axis in reversed(axes):
        value = _reduce_axis(operation, value, axis)
        value = value.unsqueeze(axis) if step.layer.keep_dims else value
    if operation != "AVG":
        return value
    return torch.div(value, count, rounding_mode=None if value.is_floating_point() else "trunc")


def _reduce_axis(operation: str, value: Tensor, axis: int) -> Tensor:
    if operation in ("SUM", "AVG"):
        return value.sum(axis, dtype=value.dtype)
    if operation == "PROD":
        return value.prod(axis, dtype=value.dtype)
    require(operation in ("MAX", "MIN"), f"{operation} is not a reduction")
    if value.shape[axis] == 0:
        return torch.full_like(value.sum(axis), _neutral(operation, value.dtype), dtype=value.dtype)
    value = _without_nan(operation, value)
    return value.amax(axis) if operation == "MAX" else value.amin(axis)


def _without_nan(operation: str, value: Tensor) -> Tensor:
    """On a GPU, a NaN loses every comparison."""
    return value.masked_fill(value.isnan(), _neutral(operation, value.dtype))


def _neutral(operation: str, dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return -math.inf if operation == "MAX" else math.inf
    return torch.iinfo(dtype).min if operation == "MAX" else torch.iinfo(dtype).max


@emulates("SOFTMAX", in_fp32=True)
def softmax(step: LayerStep) -> Tensor:
    value = step.operand()
    return value.softmax(single_axis(step.layer.axes, value.dim()))


@emulates("TOPK")
def top_k(step: LayerStep) -> tuple[Tensor, Tensor]:
    value, dynamic_k = step.operand(), step.optional(1)
    axis = single_axis(step.layer.axes, value.dim())
    k = step.layer.k if dynamic_k is None else integers(dynamic_k)[0]
    limit = min(value.shape[axis], _LARGEST_K)
    require(0 <= k <= limit, f"k is {k}, but must be at most {limit}")
    value = _without_nan(step.layer.op.name, value)
    values, indices = value.sort(dim=axis, descending=step.layer.op.name == "MAX", stable=True)
    index_dtype = torch_dtype(step.layer.get_output(1).dtype)
    return values.narrow(axis, 0, k), indices.narrow(axis, 0, k).to(index_dtype)


@emulates("CUMULATIVE", in_fp32=True)
def cumulative(step: LayerStep) -> Tensor:
    value, axis = step.operand(), integers(step.operand(1))[0]
    if step.layer.reverse:
        value = value.flip(axis)
    total = value.cumsum(axis, dtype=value.dtype)
    if step.layer.exclusive and total.numel():
        total = total.roll(1, axis).index_fill(axis, torch.tensor([0]), 0)
    return total.flip(axis) if step.layer.reverse else total
