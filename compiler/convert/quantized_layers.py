"""TensorRT's quantize and dequantize layers, and weights in the forms that it keeps small."""

from typing import Any

import torch

from compiler.convert.shaping import reshape
from compiler.convert.tensor import Tensor
from compiler.device.nibbles import INT4_RANGE, packed
from compiler.program.quantized_ops import FP8
from compiler.program.weights import Weight


class Int4Levels(Tensor):
    """A constant of two levels to a byte. torch has no such dtype, so it passes for int8."""


def quantized(x: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    """``scale`` is one positive number."""
    net = x.network
    step = net.tensor(1 if scale is None else scale, x.dtype)
    return net.add("quantize", x, step, net.trt_dtype(dtype))


def dequantized(levels: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    """``scale`` suits the layer."""
    net = levels.network
    scale = net.constant(1.0) if scale is None else scale
    blocked = _blocked_axes(scale, levels)
    varying = blocked or [axis for axis, count in enumerate(scale.shape) if count != 1]
    if not blocked:
        scale = reshape(scale, [-1] if varying else [])
    if _holds(scale, dtype):
        scale = scale.to(dtype)
    # Only RTX is known to give another dtype than the scale's, and not for blocks.
    given = dtype if net.library.is_rtx and not blocked else scale.dtype
    axis = varying[0] if varying else 0
    return net.add("dequantize", levels, scale, net.trt_dtype(given), axis=axis).to(dtype)


def as_floats(levels: Tensor) -> Tensor:
    """The levels themselves in fp32, for a product that is in floats.

    With a constant scale, TensorRT-RTX 1.6 stores fp8 weights as floats, and fuses fp8 activations
    into a product that it then cannot build. It never computes with int8 ahead, so the scale is a 1
    in int8. It must be one number: a computed vector goes along the last axis, whichever is named.
    """
    net = levels.network
    if levels.dtype != FP8 or not net.library.is_rtx:
        return dequantized(levels, None, torch.float32)
    one = dequantized(net.constant(1, torch.int8), None, torch.float32)
    return net.add("dequantize", levels, one, net.trt_dtype(torch.float32), axis=0)


def suits_a_layer(scale: Tensor, levels: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Positive constants: one, one for each channel, or one for each group of a matrix in int4.

    With groups in fp32, the product's kernel builds and then cannot be loaded.
    """
    if scale.weight is None:
        return False
    if blocked := _blocked_axes(scale, levels):
        others = [axis for axis in range(levels.rank) if axis not in blocked]
        is_in_groups = [scale.shape[axis] == levels.shape[axis] for axis in others] == [True]
        is_int4_matrix = isinstance(levels, Int4Levels) and levels.rank == 2
        fits = is_int4_matrix and is_in_groups and dtype != torch.float32
    else:
        fits = sum(count != 1 for count in scale.shape) <= 1
    return fits and bool((scale.weight.tensor() > 0).all())


def stored_levels(given: Tensor, has_zero_point: bool) -> tuple[Tensor, int]:
    """Constant integers as a dequantize layer takes them, and what was subtracted from each."""
    net, weight = given.network, given.weight
    assert weight is not None
    if weight.is_small or not net.trial:
        content = weight.tensor()
        if (shift := int4_shift(content, has_zero_point)) is not None:
            return _int4(given, content.to(torch.int8) - shift), shift
    if given.dtype != torch.uint8:
        return given, 0
    signed = Weight(torch.int8, weight.shape, lambda: (weight.tensor() ^ 128).view(torch.int8))
    return net.constant(signed), 128


def int4_shift(levels: torch.Tensor, has_zero_point: bool) -> int | None:
    """What to subtract from bytes for all of them to fit int4. None if they are to stay bytes."""
    if levels.dim() < 2 or levels.shape[-1] % 2 or not levels.numel():
        return None
    (lowest, highest), (least, most) = map(int, levels.aminmax()), INT4_RANGE
    shifts = (0, -least) if has_zero_point or levels.dtype == torch.uint8 else (0,)
    return next((s for s in shifts if least <= lowest - s and highest - s <= most), None)


def _int4(like: Tensor, levels: torch.Tensor) -> Int4Levels:
    net, content = like.network, packed(levels)
    pointer: Any = net.trt.Weights(net.trt.DataType.INT4, content.data_ptr(), levels.numel())
    layer = net.layer("constant", like.shape, pointer)
    net.keep(layer, "weights", content)
    return Int4Levels(net, torch.int8, layer.get_output(0))


def _blocked_axes(scale: Tensor, levels: Tensor) -> list[int]:
    pairs = enumerate(zip(scale.shape, levels.shape))
    return [axis for axis, (count, length) in pairs if count not in (1, length)]


def _holds(scale: Tensor, dtype: torch.dtype) -> bool:
    """Whether the scale keeps its digits in ``dtype``. Those of fp8 weights are often too small."""
    assert scale.weight is not None
    lowest, highest = scale.weight.tensor().aminmax()
    return bool(torch.finfo(dtype).smallest_normal <= lowest and highest <= torch.finfo(dtype).max)
