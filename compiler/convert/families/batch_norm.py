"""Batch and instance normalisation, which can use stored statistics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import ops

from compiler.convert.families.normalization import (
    inverse_deviation,
    moments,
    normalize,
    per_channel,
    scale_and_shift,
)
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import product, reshape, sizes
from compiler.convert.spatial import Images
from compiler.convert.tensor import Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.weights import Weight

aten = ops.aten
NormResults = tuple[Tensor | None, ...]
LARGEST_OFFSET = 32
"""In deviations. Folding a mean that is further from 0 cancels too many digits of fp16 or bf16."""


@converter(aten.batch_norm)
def batch_norm(net: Network, *arguments: Any) -> Tensor | None:
    return native_batch_norm(net, *arguments[:8])[0]


@converter(aten.native_batch_norm, aten._native_batch_norm_legit.default, aten.cudnn_batch_norm)
def native_batch_norm(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> NormResults:
    if training:
        _require_no_update(mean, variance)
        return without_statistics(net, x, weight, bias, training, momentum, eps)
    assert mean is not None and variance is not None
    return without_training(net, x, weight, bias, mean, variance, momentum, eps)


@converter(aten._native_batch_norm_legit_no_training, aten._batch_norm_no_update)
def without_training(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> NormResults:
    x = x.to(net.dtype)
    y = _folded(x, weight, bias, mean, variance, eps)
    y = _standardized(x, weight, bias, mean, variance, eps) if y is None else y
    # What the other results hold depends on the device, unless they are empty.
    others = net.result[1:] if isinstance(net.result, tuple | list) else ()
    return y, *(net.constant([], f.dtype) if f.shape == (0,) else None for f in others)


@converter(aten._native_batch_norm_legit.no_stats)
def without_statistics(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> NormResults:
    mean, variance = _batch_moments(x)
    y = _standardized(x, weight, bias, mean, variance, eps)
    return y, mean, inverse_deviation(variance, eps), None


@converter(aten._native_batch_norm_legit_functional)
def functional(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> NormResults:
    if not training:
        results = without_training(net, x, weight, bias, mean, variance, momentum, eps)
        return *results[:3], mean, variance
    count = net.tensor(product([sizes(x)[0], *sizes(x)[2:]]), torch.float32)
    batch_mean, biased = _batch_moments(x)
    return (
        *without_statistics(net, x, weight, bias, training, momentum, eps)[:3],
        mean * (1 - momentum) + batch_mean * momentum,
        variance * (1 - momentum) + biased * (count / (count - 1) * momentum),
    )


@converter(aten.instance_norm)
def instance_norm(
    net: Network,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor | None:
    if not use_input_stats:
        return batch_norm(net, x, weight, bias, mean, variance, False, momentum, eps)
    _require_no_update(mean, variance)
    if weight is None and x.shape[1] != DYNAMIC:
        weight = net.constant(torch.ones(x.shape[1], dtype=torch.float32))
    weight, bias = per_channel(weight, x.rank), per_channel(bias, x.rank)
    return normalize(x.to(net.dtype), range(2, x.rank), weight, bias, eps)


def _require_no_update(*statistics: Tensor | None) -> None:
    if any(statistic is not None for statistic in statistics):
        remedy = "Call model.eval() before exporting."
        raise Decline("in training mode it updates its running statistics", remedy)


def _batch_moments(x: Tensor) -> list[Tensor]:
    return [reshape(moment, [-1]) for moment in moments(x, [0, *range(2, x.rank)])]


def _standardized(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
) -> Tensor:
    """In fp32, with the mean taken away first."""
    factor = scale_and_shift(inverse_deviation(variance, eps), weight, None)
    shift = -mean.to(torch.float32)
    centered = scale_and_shift(x.to(torch.float32), None, per_channel(shift, x.rank))
    return scale_and_shift(centered, per_channel(factor, x.rank), per_channel(bias, x.rank))


def _folded(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
) -> Tensor | None:
    """One scale layer, which fuses into a convolution. None where that would not be accurate."""
    given = (weight, bias, mean, variance)
    if not all(tensor is None or tensor.weight for tensor in given):
        return None
    weights = [None if tensor is None else tensor.weight for tensor in given]
    folded = [
        each.to(x.dtype) for each in folded_statistics(weights, eps, x.dtype.itemsize == 2) or ()
    ]
    if not folded or not all(each.isfinite().all() for each in folded):
        return None
    return _scaled(x, *map(x.network.constant, folded))


def folded_statistics(
    weights: Sequence[Weight | None], eps: float, is_low: bool
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """A scale and a shift in float64, from the weight, the bias, the mean and the variance."""
    gain, bias, mean, variance = (
        (torch.tensor(default, dtype=torch.float64) if weight is None else weight.tensor()).double()
        for weight, default in zip(weights, (1, 0, 0, 1))
    )
    factor = (variance + eps).rsqrt()
    if is_low and not (mean * factor).abs().max() <= LARGEST_OFFSET:
        return None
    return gain * factor, bias - gain * factor * mean


def _scaled(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    net = x.network
    if x.rank not in (3, 4, 5) or x.shape[1] == DYNAMIC:
        return scale_and_shift(x, per_channel(scale, x.rank), per_channel(shift, x.rank))
    images = Images(x, x.rank - 2)
    weights = {"shift": shift, "scale": scale, "power": net.constant([], x.dtype)}
    layer = net.weighted_layer("scale", images.batch, net.trt.ScaleMode.CHANNEL, weights=weights)
    layer.channel_axis = 1
    y = net.output(layer)
    y.hazards.padding = max(y.hazards.padding, x.hazards.padding)
    return images.restore(y)
