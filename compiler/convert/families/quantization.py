"""Quantization. Symmetric int8 becomes the layers that TensorRT fuses; the rest, arithmetic."""

from typing import NamedTuple

import torch
from torch import fx, ops

from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import along, axis_of, reshape
from compiler.convert.tensor import Operand, Tensor
from compiler.program.ops import op_name

aten = ops.aten
INT8_RANGE = (-128, 127)
PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm")


class Grid(NamedTuple):
    """The values that the integers stand for: one grid in all, or one per index along ``axis``."""

    scale: Tensor
    zero_point: Tensor
    axis: int | None

    @staticmethod
    def of(x: Tensor, scale: Operand, zero_point: Operand | None, axis: int | None) -> "Grid":
        net, shape = x.network, [] if axis is None else [-1]
        given = (scale, 0 if zero_point is None else zero_point)
        first, second = (reshape(net.tensor(each, torch.float32), shape) for each in given)
        return Grid(first, second, None if axis is None else axis_of(axis, x.rank))

    @property
    def suits_the_layers(self) -> bool:
        scale, zero_point = self.scale.constant, self.zero_point.constant
        if scale is None or zero_point is None:
            return False
        net = self.scale.network
        if net.library.is_rtx and not _feeds_only_products(net.node):
            return False  # it would fuse them into an int8 convolution, and then fail to build that
        return bool((scale > 0).all() and not zero_point.any())

    def layer(self, kind: str, x: Tensor, dtype: torch.dtype) -> Tensor:
        net, scale = x.network, self.scale.to(dtype if kind == "dequantize" else x.dtype)
        return net.add(kind, x, scale, net.trt_dtype(dtype), axis=self.axis or 0)

    def levels(self, x: Tensor) -> Tensor:
        """The nearest integers, as floats. torch multiplies by the inverse of the scale."""
        scale = self.scale
        inverse = scale.map(torch.reciprocal) if scale.weight else 1 / scale
        rounded = x.network.unary("ROUND", x.to(torch.float32) * self._spread(inverse, x))
        return rounded + self._spread(self.zero_point, x)

    def values(self, levels: Tensor) -> Tensor:
        centered = levels.to(torch.float32) - self._spread(self.zero_point, levels)
        return centered * self._spread(self.scale, levels)

    def _spread(self, values: Tensor, x: Tensor) -> Tensor:
        return values if self.axis is None else along(values, self.axis, x.rank)


@converter("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(
    net: Network,
    x: Tensor,
    scale: Operand,
    zero_point: Operand,
    lowest: Operand,
    highest: Operand,
    dtype: torch.dtype,
) -> Tensor:
    return quantize_per_channel(net, x, scale, zero_point, None, lowest, highest, dtype)


@converter("quantized_decomposed.quantize_per_channel")
def quantize_per_channel(
    net: Network,
    x: Tensor,
    scale: Operand,
    zero_point: Operand,
    axis: int | None,
    lowest: Operand,
    highest: Operand,
    dtype: torch.dtype,
) -> Tensor:
    _require_integers(dtype)
    grid = Grid.of(x, scale, zero_point, axis)
    if dtype == torch.int8 and (lowest, highest) == INT8_RANGE and grid.suits_the_layers:
        return grid.layer("quantize", x, dtype)
    return _clamp(grid.levels(x), lowest, highest)


@converter("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(
    net: Network, x: Tensor, scale: Operand, zero_point: Operand, *limits: object, out_dtype: object
) -> Tensor:
    return dequantize_per_channel(net, x, scale, zero_point, None, out_dtype=out_dtype)


@converter("quantized_decomposed.dequantize_per_channel")
def dequantize_per_channel(
    net: Network,
    x: Tensor,
    scale: Operand,
    zero_point: Operand | None,
    axis: int | None,
    *limits: object,
    out_dtype: object,
) -> Tensor:
    _require_integers(x.dtype)
    grid = Grid.of(x, scale, zero_point, axis)
    if x.dtype == torch.int8 and grid.suits_the_layers:
        return grid.layer("dequantize", x, torch.float32)
    return grid.values(x)


@converter(aten.fake_quantize_per_tensor_affine)
def fake_quantize_per_tensor(
    net: Network, x: Tensor, scale: Operand, zero_point: Operand, lowest: int, highest: int
) -> Tensor:
    return fake_quantize_per_channel(net, x, scale, zero_point, None, lowest, highest)


@converter(aten.fake_quantize_per_channel_affine, "quantized_decomposed.fake_quant_per_channel")
def fake_quantize_per_channel(
    net: Network,
    x: Tensor,
    scale: Operand,
    zero_point: Operand,
    axis: int | None,
    lowest: int,
    highest: int,
) -> Tensor:
    if isinstance(zero_point, Tensor) and zero_point.dtype.is_floating_point:
        raise Decline("its zero points are not integers")
    grid = Grid.of(x, scale, zero_point, axis)
    if (lowest, highest) == INT8_RANGE and grid.suits_the_layers:
        levels = grid.layer("quantize", x.to(torch.float32), torch.int8)
        return grid.layer("dequantize", levels, torch.float32)
    return grid.values(_clamp(grid.levels(x), lowest, highest))


def _feeds_only_products(node: fx.Node) -> bool:
    def is_product(user: fx.Node) -> bool:
        name = op_name(user.target).split(".")[1]
        return _feeds_only_products(user) if name.startswith("dequantize") else name in PRODUCTS

    return all(user.op == "call_function" and is_product(user) for user in node.users)


def _clamp(x: Tensor, lowest: Operand, highest: Operand) -> Tensor:
    return x.network.binary("MIN", x.network.binary("MAX", x, lowest), highest)


def _require_integers(dtype: torch.dtype) -> None:
    if dtype.is_floating_point:
        raise Decline(f"it quantizes to {dtype}, not to integers")
