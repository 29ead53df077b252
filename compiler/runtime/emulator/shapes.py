"""Layers that rearrange, cut or join tensors without computing on their elements."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.runtime.emulator.layer_step import (
    LayerStep,
    along,
    integers,
    require,
    require_same_dtype,
)
from compiler.runtime.emulator.registry import emulates


@emulates("SHUFFLE")
def shuffle(step: LayerStep) -> Tensor:
    value = _permute(step.operand(), step.layer.first_transpose)
    shape = step.dimensions(1, "reshape_dims")
    if shape is not None:
        value = _reshape(value, shape, step.layer.zero_is_placeholder)
    return _permute(value, step.layer.second_transpose)


def _permute(value: Tensor, permutation: Any) -> Tensor:
    order = [permutation[axis] for axis in range(value.dim())]
    require(sorted(order) == list(range(value.dim())), f"{order} is not a permutation")
    return value.permute(order)


def _reshape(value: Tensor, shape: list[int], zero_is_placeholder: bool) -> Tensor:
    if zero_is_placeholder:
        require(0 not in shape[value.dim() :], f"a 0 in {shape} has no input dimension to copy")
        shape = [length or value.shape[axis] for axis, length in enumerate(shape)]
    known = math.prod(length for length in shape if length != -1)
    fits = known > 0 and value.numel() % known == 0 if -1 in shape else known == value.numel()
    require(fits, f"reshaping {tuple(value.shape)} to {tuple(shape)} changes the volume")
    return value.reshape(shape)


def _distinct_axes(axes: list[int], rank: int) -> list[int]:
    require(all(-rank <= axis < rank for axis in axes), f"axes {axes} exceed rank {rank}")
    positive = [axis % rank for axis in axes]
    require(len(set(positive)) == len(axes), f"axes {axes} repeat")
    return positive


@emulates("SQUEEZE")
def squeeze(step: LayerStep) -> Tensor:
    value = step.operand()
    for axis in sorted(_distinct_axes(integers(step.operand(1)), value.dim()), reverse=True):
        require(value.shape[axis] == 1, f"axis {axis} has length {value.shape[axis]}, not 1")
        value = value.squeeze(axis)
    return value


@emulates("UNSQUEEZE")
def unsqueeze(step: LayerStep) -> Tensor:
    value, axes = step.operand(), integers(step.operand(1))
    for axis in sorted(_distinct_axes(axes, value.dim() + len(axes))):
        value = value.unsqueeze(axis)
    return value


@emulates("CONCATENATION")
def concatenation(step: LayerStep) -> Tensor:
    values = step.operands()
    require_same_dtype(*values)
    # torch.cat would skip an empty vector of the wrong rank.
    require(len({value.dim() for value in values}) == 1, "ranks differ")
    return torch.cat(values, step.layer.axis)


@emulates("PADDING")
def padding(step: LayerStep) -> Tensor:
    top, left = step.layer.pre_padding_nd
    bottom, right = step.layer.post_padding_nd
    return functional.pad(step.operand(), (left, right, top, bottom))


@emulates("SLICE")
def slice_(step: LayerStep) -> Tensor:
    value, mode = step.operand(), step.layer.mode.name
    require(mode == "FILL" or step.optional(4) is None, f"a fill value is an error in {mode} mode")
    starts = step.required_dimensions(1, "start")
    sizes = step.required_dimensions(2, "shape")
    strides = step.required_dimensions(3, "stride")
    axes = _distinct_axes(step.dimensions(5, "axes") or list(range(value.dim())), value.dim())
    require(
        len(starts) == len(sizes) == len(strides) == len(axes),
        f"start {starts}, size {sizes} and stride {strides} must each have {len(axes)} entries",
    )
    require(all(size >= 0 for size in sizes), f"size {sizes} is negative")
    if 0 in sizes:
        # Nothing is read, so no coordinate can be out of bounds.
        lengths = dict(enumerate(value.shape)) | dict(zip(axes, sizes, strict=True))
        return value.new_empty(list(lengths.values()))
    for axis, start, size, stride in zip(axes, starts, sizes, strides, strict=True):
        value = _slice_axis(step, value, axis, start, size, stride)
    return value


def _slice_axis(
    step: LayerStep, value: Tensor, axis: int, start: int, size: int, stride: int
) -> Tensor:
    length, last = value.shape[axis], start + (size - 1) * stride
    inside = 0 <= start < length and 0 <= last < length
    if inside and stride > 0:
        return value[(slice(None),) * axis + (slice(start, last + 1, stride),)]
    positions = start + torch.arange(size) * stride
    if inside:
        return value.index_select(axis, positions)
    mode = step.layer.mode.name
    require(
        mode == "FILL" or (mode != "STRICT_BOUNDS" and length > 0),
        f"positions {start} to {last} are out of bounds for axis {axis} of length {length}",
    )
    if mode == "FILL":
        return _sample_or_fill(value, axis, positions, step.optional(4))
    return value.index_select(axis, _bring_inside(positions, length, mode))


def _bring_inside(positions: Tensor, length: int, mode: str) -> Tensor:
    if mode == "WRAP":
        return positions % length
    if mode == "CLAMP" or length == 1:
        return positions.clamp(0, length - 1)
    # REFLECT mirrors about the middle of the edge elements, so they are not repeated.
    period = 2 * (length - 1)
    return torch.minimum(positions % period, -positions % period)


def _sample_or_fill(value: Tensor, axis: int, positions: Tensor, fill: Tensor | None) -> Tensor:
    filler = value.new_zeros(()) if fill is None else fill.reshape(()).to(value.dtype)
    length = value.shape[axis]
    if length == 0:
        return filler.expand(*value.shape[:axis], len(positions), *value.shape[axis + 1 :])
    clamped = positions.clamp(0, length - 1)
    inside = along(clamped == positions, axis, value.dim())
    return torch.where(inside, value.index_select(axis, clamped), filler)
