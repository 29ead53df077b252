"""Normalisation by a tensor's own statistics."""

from collections.abc import Sequence

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import (
    axis_mask,
    product,
    reduce,
    reshape,
    size,
    sizes,
    squeeze,
    unsqueeze,
)
from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC

aten = ops.aten

DEFAULT_EPSILON = 1e-5
SMALLEST_SCALED = 1e-12
"""Of the epsilons that scaling the input up stands in for. In fp16 any could overflow."""


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in fp32, with the axes kept."""
    x = x.to(torch.float32)
    mean = reduce(x, "AVG", axes, keepdim=True)
    centered = x - mean
    return mean, reduce(centered * centered, "AVG", axes, keepdim=True)


def inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    net = variance.network
    return net.unary("RECIP", net.unary("SQRT", variance.to(torch.float32) + eps))


def per_channel(vector: Tensor | None, rank: int) -> Tensor | None:
    return None if vector is None else reshape(vector, [1, -1] + [1] * (rank - 2))


def scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight.to(x.dtype)
    return x if bias is None else x + bias.to(x.dtype)


def normalize(
    x: Tensor,
    axes: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    groups: int = 1,
) -> Tensor:
    """TensorRT's normalization layer. ``weight`` and ``bias`` broadcast to ``x``."""
    net, given = x.network, bias if weight is None else weight
    varying = [1] if groups > 1 else axes
    shape = tuple(length if axis in varying else 1 for axis, length in enumerate(x.shape))
    shape = shape if given is None else net.tensor(given, x.dtype, x.rank).shape
    if DYNAMIC in shape:
        mean, variance = moments(x, axes)
        return scale_and_shift((x - mean) * inverse_deviation(variance, eps), weight, bias)
    weight = net.constant(torch.ones(shape, dtype=x.dtype)) if weight is None else weight
    bias = net.constant(torch.zeros(shape, dtype=x.dtype)) if bias is None else bias
    operands = (net.tensor(operand, x.dtype, x.rank) for operand in (x, weight, bias))
    kind = "normalization_v2" if _has_version_2(net) else "normalization"
    return net.add(kind, *operands, axis_mask(axes), epsilon=eps, num_groups=groups)


def _has_version_2(net: Network) -> bool:
    """Version 1 takes a scale for each group, where torch has one for each channel."""
    return hasattr(net.definition, "add_normalization_v2")


def _last_axes(x: Tensor, shape: Sequence[Size]) -> range:
    return range(x.rank - len(shape), x.rank)


@converter(aten.layer_norm)
def layer_norm(
    net: Network,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    return normalize(x.to(net.dtype), _last_axes(x, shape), weight, bias, eps)


@converter(aten.native_layer_norm)
def native_layer_norm(
    net: Network,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = moments(x, _last_axes(x, shape))
    return layer_norm(net, x, shape, weight, bias, eps), mean, inverse_deviation(variance, eps)


@converter(aten.group_norm)
def group_norm(
    net: Network, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if x.rank == 2:
        return squeeze(group_norm(net, unsqueeze(x, 2), groups, weight, bias, eps), [2])
    x, weight, bias = x.to(net.dtype), per_channel(weight, x.rank), per_channel(bias, x.rank)
    if _layer_takes_groups(x, groups, eps):
        # Next to a convolution, the layer ignores any other epsilon. Scaling does the same work.
        x = x if eps == DEFAULT_EPSILON else x * (DEFAULT_EPSILON / eps) ** 0.5
        return normalize(x, range(2, x.rank), weight, bias, DEFAULT_EPSILON, groups)
    normalized = normalize(_grouped(x, groups), [2], None, None, eps)
    return scale_and_shift(reshape(normalized, sizes(x)), weight, bias)


def _layer_takes_groups(x: Tensor, groups: int, eps: float) -> bool:
    is_one_pixel = set(x.shape[2:]) == {1}  # which can fail to build
    can_be_scaled = eps >= (DEFAULT_EPSILON if x.dtype == torch.float16 else SMALLEST_SCALED)
    has_groups = groups > 1 and x.shape[1] != DYNAMIC and _has_version_2(x.network)
    return has_groups and can_be_scaled and not is_one_pixel


@converter(aten.native_group_norm)
def native_group_norm(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = (squeeze(moment, [2]) for moment in moments(_grouped(x, groups), [2]))
    return group_norm(net, x, groups, weight, bias, eps), mean, inverse_deviation(variance, eps)


def _grouped(x: Tensor, groups: int) -> Tensor:
    if not isinstance(groups, int):
        raise Decline("the number of groups is dynamic", shape=True)
    return reshape(x, [size(x, 0), groups, product(sizes(x)[1:]) // groups])


@converter(aten.rms_norm)
def rms_norm(
    net: Network, x: Tensor, shape: Sequence[Size], weight: Tensor | None, eps: float | None
) -> Tensor:
    return fused_rms_norm(net, x, shape, weight, eps)[0]


@converter(aten._fused_rms_norm)
def fused_rms_norm(
    net: Network, x: Tensor, shape: Sequence[Size], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    x = x.to(torch.float32)
    power = reduce(x * x, "AVG", _last_axes(x, shape), keepdim=True)
    factor = inverse_deviation(power, torch.finfo(x.dtype).eps if eps is None else eps)
    return scale_and_shift(x * factor, weight, None), factor


@converter(aten._weight_norm)
def weight_norm(net: Network, direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return weight_norm_interface(net, direction, length, dim)[0]


@converter(aten._weight_norm_interface)
def weight_norm_interface(
    net: Network, direction: Tensor, length: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    x = direction.to(torch.float32)
    # To torch, -1 is not the last axis but none.
    others = [axis for axis in range(x.rank) if dim == -1 or axis != dim % x.rank]
    norm = net.unary("SQRT", reduce(x * x, "SUM", others, keepdim=True))
    return x * (length.to(x.dtype) / norm), norm
