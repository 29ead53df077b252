"""Layers that slide a window over two or three trailing axes."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.runtime.emulator.layer_step import EmulatorError, LayerStep, along, require
from compiler.runtime.emulator.registry import emulates

# The padding before and after each spatial axis.
PadWidths = list[tuple[int, int]]


@emulates("CONVOLUTION", in_fp32=True)
def convolution(step: LayerStep) -> Tensor:
    layer, value = step.layer, _batch_of_images(step)
    kernel = _kernel(step, layer.num_output_maps, value.shape[1] // layer.num_groups)
    spans = _spans(layer)
    padded = _pad(value, _padding(layer, value, spans))
    padded = _pad(padded, _overhang(layer, padded, spans))
    convolve = functional.conv2d if len(spans) == 2 else functional.conv3d
    stride, dilation = tuple(layer.stride_nd), tuple(layer.dilation_nd)
    return _add_bias(step, convolve(padded, kernel, None, stride, 0, dilation, layer.num_groups))


@emulates("DECONVOLUTION", in_fp32=True)
def deconvolution(step: LayerStep) -> Tensor:
    layer, value = step.layer, _batch_of_images(step)
    kernel = _kernel(step, value.shape[1], layer.num_output_maps // layer.num_groups)
    spans, stride, dilation = _spans(layer), tuple(layer.stride_nd), tuple(layer.dilation_nd)
    spread = functional.conv_transpose2d if len(spans) == 2 else functional.conv_transpose3d
    full = spread(value, kernel, stride=stride, groups=layer.num_groups, dilation=dilation)
    # Here padding is what gets cut from the output.
    same = [span - jump for span, jump in zip(spans, stride, strict=True)]
    crop = [(-before, -after) for before, after in _explicit_or_same(layer, same)]
    return _add_bias(step, _pad(full, crop))


@emulates("POOLING", in_fp32=True)
def pooling(step: LayerStep) -> Tensor:
    layer, value = step.layer, step.operand()
    rank = len(layer.window_size_nd)
    require(value.dim() > rank, f"rank {value.dim()} is too low for a {rank}-D window")
    planes = value.reshape(math.prod(value.shape[:-rank]), 1, *value.shape[-rank:])
    if layer.type.name == "MAX":
        pooled = _maximum(layer, planes)
    elif layer.type.name == "AVERAGE":
        pooled = _average(layer, planes)
    else:
        pooled = torch.lerp(_maximum(layer, planes), _average(layer, planes), layer.blend_factor)
    return pooled.reshape(*value.shape[:-rank], *pooled.shape[2:])


def _maximum(layer: Any, planes: Tensor) -> Tensor:
    window = tuple(layer.window_size_nd)
    planes = planes.masked_fill(planes.isnan(), -math.inf)  # on a GPU, a NaN never wins
    padded = _pad(planes, _padding(layer, planes, window), -math.inf)
    padded = _pad(padded, _overhang(layer, padded, window), -math.inf)
    pool = functional.max_pool2d if len(window) == 2 else functional.max_pool3d
    result: Tensor = pool(padded, window, tuple(layer.stride_nd))
    return result


def _average(layer: Any, planes: Tensor) -> Tensor:
    padding = _padding(layer, planes, tuple(layer.window_size_nd))
    padding_weight = 0 if layer.average_count_excludes_padding else 1
    counted = _pad(planes.new_ones(1, *planes.shape[1:]), padding, padding_weight)
    return _window_sums(layer, _pad(planes, padding)) / _window_sums(layer, counted)


def _window_sums(layer: Any, padded: Tensor) -> Tensor:
    window = tuple(layer.window_size_nd)
    pool = functional.avg_pool2d if len(window) == 2 else functional.avg_pool3d
    padded = _pad(padded, _overhang(layer, padded, window))
    return pool(padded, window, tuple(layer.stride_nd), divisor_override=1)


def _batch_of_images(step: LayerStep) -> Tensor:
    value, rank = step.operand(), len(step.layer.kernel_size_nd) + 2
    require(value.dim() == rank, f"the input has rank {value.dim()}, not {rank}")
    return value


def _parameter(step: LayerStep, index: int, role: str) -> Tensor | None:
    value = step.optional(index)
    return step.weights(role) if value is None else value


def _kernel(step: LayerStep, *channels: int) -> Tensor:
    kernel = _parameter(step, 1, "kernel")
    if kernel is None:
        raise EmulatorError("its kernel is missing")
    return kernel.reshape(*channels, *step.layer.kernel_size_nd)


def _add_bias(step: LayerStep, value: Tensor) -> Tensor:
    bias = _parameter(step, 2, "bias")
    if bias is None:
        return value
    require(bias.numel() == value.shape[1], f"{bias.numel()} biases for {value.shape[1]} channels")
    return value + along(bias, 1, value.dim())


def _spans(layer: Any) -> tuple[int, ...]:
    pairs = zip(layer.kernel_size_nd, layer.dilation_nd, strict=True)
    return tuple(1 + dilation * (size - 1) for size, dilation in pairs)


def _padding(layer: Any, value: Tensor, spans: tuple[int, ...]) -> PadWidths:
    axes = zip(value.shape[2:], layer.stride_nd, spans, strict=True)
    same = [(length - 1) // stride * stride + span - length for length, stride, span in axes]
    return _explicit_or_same(layer, same)


def _explicit_or_same(layer: Any, same_totals: list[int]) -> PadWidths:
    mode = layer.padding_mode.name
    if mode.startswith("EXPLICIT"):
        return list(zip(layer.pre_padding, layer.post_padding, strict=True))
    totals = [max(total, 0) for total in same_totals]
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if mode == "SAME_UPPER" else [(more, less) for less, more in halves]


def _overhang(layer: Any, padded: Tensor, spans: tuple[int, ...]) -> PadWidths:
    """Room for the partial last window that rounding up adds.

    PyTorch's `ceil_mode` drops that window if it starts in the padding; TensorRT keeps it.
    """
    if layer.padding_mode.name != "EXPLICIT_ROUND_UP":
        return []
    axes = zip(padded.shape[2:], layer.stride_nd, spans, strict=True)
    return [(0, (span - length) % stride) for length, stride, span in axes]


def _pad(value: Tensor, padding: PadWidths, fill: float = 0) -> Tensor:
    amounts = [amount for pair in reversed(padding) for amount in pair]
    return functional.pad(value, amounts, value=fill) if any(amounts) else value
