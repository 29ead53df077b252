"""Running totals along an axis."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import ops

from compiler.convert.families.reduction import extremum, logsumexp, positions, reduce
from compiler.convert.network import Network
from compiler.convert.numerics import extreme, is_nan, maximum, precise, where, widened
from compiler.convert.registry import converter
from compiler.convert.shaping import along, arange, axis_of, gather, size, unsqueeze
from compiler.convert.tensor import Tensor
from compiler.program.private_bounds import powers_below
from compiler.program.program import fake_of

aten = ops.aten

RADIX = 16


@converter(aten.cumsum.default)
def cumsum(net: Network, x: Tensor, dim: int, *, dtype: Any) -> Tensor:
    x = precise(x.to(net.dtype))
    if not x.rank:
        return x
    axis = net.constant(axis_of(dim, x.rank), torch.int32)
    return net.add("cumulative", x, axis, net.trt.CumulativeOperation.SUM, False, False)


@converter(aten.cumprod.default)
def cumprod(net: Network, x: Tensor, dim: int, *, dtype: Any) -> Tensor:
    return _scan(precise(x.to(net.dtype)), dim, 1, lambda taps, axis: reduce(taps, "PROD", axis))


@converter(aten.logcumsumexp.default, aten._logcumsumexp)
def logcumsumexp(net: Network, x: Tensor, dim: int) -> Tensor:
    return _scan(precise(x), dim, -math.inf, lambda taps, axis: logsumexp(net, taps, axis, False))


@converter(aten.cummax.default)
def cummax(net: Network, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running_extreme(widened(x), dim, "MAX")


@converter(aten.cummin.default)
def cummin(net: Network, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running_extreme(widened(x), dim, "MIN")


def _running_extreme(x: Tensor, dim: int, operation: str) -> tuple[Tensor, Tensor]:
    """The index is that of the last element that equalled the extreme, or was NaN."""
    if not x.rank:
        return x, x.network.constant(0)
    worst = extreme(x.dtype, largest=operation == "MIN")
    best = _scan(x, dim, worst, lambda taps, axis: extremum(taps, operation, axis))
    records = where(x.equals(best) | is_nan(x), positions(x, dim), 0)
    return best, _scan(records, dim, 0, lambda taps, axis: reduce(taps, "MAX", axis))


def _scan(x: Tensor, dim: int, neutral: float, combine: Callable[[Tensor, int], Tensor]) -> Tensor:
    """TensorRT only has sums. Each round here reduces RADIX of the spans that the last one did.

    Combining pairs elementwise would do less work, but doubles the build time with each round.
    """
    if not x.rank:
        return x
    net, axis = x.network, axis_of(dim, x.rank)
    index = unsqueeze(arange(net, size(x, axis)), 1)
    for span in powers_below(fake_of(net.node.args[0]).shape[axis], RADIX):
        source = index - net.constant(torch.arange(RADIX) * span)
        taps = gather(x, axis, maximum(source, 0))
        x = combine(where(along(source, axis, taps.rank) < 0, neutral, taps), axis + 1)
    return x
