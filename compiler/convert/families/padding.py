"""Padding. TensorRT's slice layer does it, by reading beyond the edges."""

from collections.abc import Sequence
from typing import Any

from torch import ops

from compiler.convert import shaping
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import larger, smaller
from compiler.convert.tensor import Operand, Size, Tensor

aten = ops.aten


@converter(aten.pad)
def pad(
    net: Network, x: Tensor, widths: Sequence[Size], mode: str, value: Operand | None
) -> Tensor:
    if mode == "constant":
        return constant_pad(net, x, widths, 0 if value is None else value)
    function = {"reflect": reflection_pad, "replicate": replication_pad, "circular": circular_pad}
    return function[mode](net, x, widths)


@converter(aten.constant_pad_nd)
def constant_pad(net: Network, x: Tensor, widths: Sequence[Size], value: Operand = 0) -> Tensor:
    return _padded(x, widths, "FILL", inputs={4: net.tensor(value, x.dtype)})


@converter(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)
def reflection_pad(net: Network, x: Tensor, widths: Sequence[Size]) -> Tensor:
    return _padded(x, widths, "REFLECT")


@converter(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)
def replication_pad(net: Network, x: Tensor, widths: Sequence[Size]) -> Tensor:
    return _padded(x, widths, "CLAMP")


@converter(aten._pad_circular)
def circular_pad(net: Network, x: Tensor, widths: Sequence[Size]) -> Tensor:
    # Unlike the other modes, this one crops first and wraps what is left.
    cropped = _padded(x, [smaller(width, 0) for width in widths], "STRICT_BOUNDS")
    return _padded(cropped, [larger(width, 0) for width in widths], "WRAP")


def _padded(x: Tensor, widths: Sequence[Size], mode: str, **attributes: Any) -> Tensor:
    """``widths`` has a pair for each axis, from the last one backwards. Negative ones crop."""
    if all(width == 0 for width in widths):
        return x
    starts: list[Size] = [0] * x.rank
    shape = shaping.sizes(x)
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2]), 1):
        starts[-back], shape[-back] = 0 - before, shape[-back] + (before + after)
    sampling = getattr(x.network.trt.SampleMode, mode)
    return shaping.window(x, starts, shape, [1] * x.rank, mode=sampling, **attributes)
