"""Layers that interpolate between elements."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.runtime.emulator.layer_step import LayerStep, along, require
from compiler.runtime.emulator.registry import emulates

_RESIZABLE_AXES = {"NEAREST": 3, "LINEAR": 3, "CUBIC": 2}
_GRID_INTERPOLATIONS = {"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}
_GRID_PADDINGS = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}


@emulates("RESIZE", in_fp32=True)
def resize(step: LayerStep) -> Tensor:
    value, mode = step.operand(), step.layer.resize_mode.name
    shape = step.dimensions(1, "shape") or _scaled_shape(value, step.layer.scales)
    require(len(shape) == value.dim(), f"ranks differ: {tuple(value.shape)} and {tuple(shape)}")
    limit = _RESIZABLE_AXES[mode]
    for axis, size in enumerate(shape):
        if size != value.shape[axis]:
            require(axis >= value.dim() - limit, f"{mode} resizes only the last {limit} axes")
            value = _resize_axis(step.layer, value, axis, size)
    return value


def _scaled_shape(value: Tensor, scales: list[float]) -> list[int]:
    # TensorRT multiplies in fp32, where 10 * 0.7 reaches 7.
    lengths = torch.tensor(value.shape) * torch.tensor(scales, dtype=torch.float32)
    return list(lengths.floor().long().tolist())


def _resize_axis(layer: Any, value: Tensor, axis: int, size: int) -> Tensor:
    length = value.shape[axis]
    source = _source_coordinates(layer, length, size)
    if layer.resize_mode.name == "NEAREST":
        nearest = _round(source, layer.nearest_rounding.name)
        return value.index_select(axis, nearest.long().clamp(0, length - 1))
    taps, weights = _taps(layer, source, length)
    terms = [
        value.index_select(axis, tap) * along(weight, axis, value.dim())
        for tap, weight in zip(taps, weights, strict=True)
    ]
    return sum(terms[1:], start=terms[0])


def _source_coordinates(layer: Any, length: int, size: int) -> Tensor:
    """Where each output element falls in the input. Dividing last keeps ties exact."""
    target = torch.arange(size, dtype=torch.float64)
    transformation = layer.coordinate_transformation.name
    if size == 1 and layer.selector_for_single_pixel.name == "UPPER":
        return target
    if transformation == "ALIGN_CORNERS":
        return target * (length - 1) / max(size - 1, 1)
    if transformation == "HALF_PIXEL":
        return (target + 0.5) * length / size - 0.5
    return target * length / size


def _round(source: Tensor, rounding: str) -> Tensor:
    if rounding == "HALF_UP":
        return (source + 0.5).floor()
    if rounding == "HALF_DOWN":
        return (source - 0.5).ceil()
    return source.floor() if rounding == "FLOOR" else source.ceil()


def _taps(layer: Any, source: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The input positions that each output element mixes, and their weights: a row per tap."""
    linear = layer.resize_mode.name == "LINEAR"
    taps = source.floor() + torch.tensor([0, 1] if linear else [-1, 0, 1, 2])[:, None]
    distance = (taps - source).abs()
    weights = 1 - distance if linear else _cubic(distance, layer.cubic_coeff)
    clamped = taps.clamp(0, length - 1)
    if layer.exclude_outside:
        weights = weights * (clamped == taps)
        weights = weights / weights.sum(0)
    return clamped.long(), weights.float()


def _cubic(distance: Tensor, coefficient: float) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((coefficient + 2) * distance - (coefficient + 3)) * distance**2 + 1
    far = coefficient * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance <= 1, near, far)


@emulates("GRID_SAMPLE", in_fp32=True)
def grid_sample(step: LayerStep) -> Tensor:
    layer, mode = step.layer, step.layer.sample_mode.name
    require(mode in _GRID_PADDINGS, f"grid sampling has no {mode} mode")
    return functional.grid_sample(
        step.operand(),
        step.operand(1),
        mode=_GRID_INTERPOLATIONS[layer.interpolation_mode.name],
        padding_mode=_GRID_PADDINGS[mode],
        align_corners=layer.align_corners,
    )
