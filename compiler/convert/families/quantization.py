"""Quantizing and dequantizing: TensorRT's own layers wherever they can be had, else arithmetic."""

import torch

from compiler.convert.network import Network
from compiler.convert.quantized_layers import (
    as_floats,
    dequantized,
    quantized,
    stored_levels,
    suits_a_layer,
)
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import reshape, reshape_like, size
from compiler.convert.tensor import MAX_RANK, Operand, Size, Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.quantized_ops import CONVOLUTION, DEQUANTIZE, FP8, FP8_MAX, QUANTIZE

FULL_RANGES = {torch.int8: (-128, 127), FP8: (-FP8_MAX, FP8_MAX)}
"""The layer saturates at these."""


@converter(QUANTIZE)
def quantize(
    net: Network,
    x: Tensor,
    scale: Tensor | None,
    zero_point: Tensor | None,
    lowest: float,
    highest: float,
    dtype: torch.dtype,
    *,
    product: str,
) -> Tensor:
    x, is_full = x.to(torch.float32), (lowest, highest) == FULL_RANGES.get(dtype)
    is_layer = dtype == FP8 or _is_fused(net, dtype, product)
    if is_layer and zero_point is None and (scale is None or _is_one_number(scale, x)):
        step = 1.0 if scale is None else float(scale.constant)  # type: ignore[arg-type]
        return quantized(x if is_full else _clamp(x, lowest * step, highest * step), scale, dtype)
    if scale is not None:
        inverse = net.constant(scale.weight.edit(torch.reciprocal)) if scale.weight else 1 / scale
        x = _by_blocks("PROD", x, inverse)
    if dtype != FP8:
        x = net.unary("ROUND", x)
    if zero_point is not None:
        x = _by_blocks("SUM", x, zero_point)
    x = _clamp(x, lowest, highest)
    return quantized(x, None, dtype) if is_layer else x


@converter(DEQUANTIZE)
def dequantize(
    net: Network,
    levels: Tensor,
    scale: Tensor | None,
    zero_point: Tensor | None,
    dtype: torch.dtype,
    *,
    product: str,
) -> Tensor:
    if levels.weight and levels.dtype in (torch.int8, torch.uint8, FP8):
        return _weights(levels, scale, zero_point, dtype, product)
    if _is_fused(net, levels.dtype, product) and (scale is None or _is_one_number(scale, levels)):
        return dequantized(levels, scale, dtype)
    if levels.dtype == FP8:  # which only the layer can read
        return _scaled(as_floats(levels), scale, zero_point)
    return _scaled(levels.to(torch.float32), scale, zero_point)


def _weights(
    given: Tensor,
    scale: Tensor | None,
    zero_point: Tensor | None,
    dtype: torch.dtype,
    product: str,
) -> Tensor:
    """The builder computes arithmetic on constants ahead, and stores the floats. Not this layer."""
    net, is_fp8 = given.network, given.dtype == FP8
    levels, shift = (given, 0) if is_fp8 else stored_levels(given, zero_point is not None)
    if shift:
        zero_point = _shifted(net.constant(0.0) if zero_point is None else zero_point, shift)
    is_plain = zero_point is None and (scale is None or suits_a_layer(scale, levels, dtype))
    if is_plain and (product or not is_fp8):
        return dequantized(levels, scale, dtype)
    return _scaled(as_floats(levels), scale, zero_point)


def _shifted(zero_point: Tensor, shift: int) -> Tensor | None:
    if zero_point.weight is None:
        return zero_point - shift
    moved = zero_point.weight.tensor() - shift
    return zero_point.network.constant(moved) if moved.any() else None


def _is_fused(net: Network, dtype: torch.dtype, product: str) -> bool:
    """TensorRT-RTX 1.6 would fuse the layers into an int8 convolution, and fail to build that."""
    lacks_kernel = net.library.is_rtx and (dtype, product) == (torch.int8, CONVOLUTION)
    return bool(product) and not lacks_kernel


def _is_one_number(scale: Tensor, x: Tensor) -> bool:
    return scale.rank == 0 and suits_a_layer(scale, x)


def _scaled(x: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    if zero_point is not None:
        x = _by_blocks("SUB", x, zero_point)
    return x if scale is None else _by_blocks("PROD", x, scale)


def _by_blocks(operation: str, x: Tensor, numbers: Tensor) -> Tensor:
    """Combine each block of ``x`` with its own one of ``numbers``."""
    pairs = list(zip(numbers.shape, x.shape))
    blocked = [
        count not in (1, length) and DYNAMIC not in (count, length) for count, length in pairs
    ]
    if not any(blocked):
        return x.network.binary(operation, x, numbers)
    if x.rank + sum(blocked) > MAX_RANK:
        raise Decline(f"its blocks need more than {MAX_RANK} axes", shape=True)
    split: list[Size] = []
    counts: list[Size] = []
    for axis, (count, length) in enumerate(pairs):
        split += [count, length // count] if blocked[axis] else [size(x, axis)]
        counts += [count, 1] if blocked[axis] else [size(numbers, axis)]
    return reshape_like(x.network.binary(operation, reshape(x, split), reshape(numbers, counts)), x)


def _clamp(x: Tensor, lowest: Operand, highest: Operand) -> Tensor:
    return x.network.binary("MIN", x.network.binary("MAX", x, lowest), highest)
