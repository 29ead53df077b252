"""Sums, products and extremes over some axes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.network import Network
from compiler.convert.numerics import exp, extreme, is_inf, is_nan, log, precise, where, widened
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, expand, product, reshape, size, sizes, squeeze
from compiler.convert.tensor import Size, Tensor

aten = ops.aten

Dims: TypeAlias = int | Sequence[int] | None
OF_NOTHING = {"SUM": 0, "PROD": 1, "AVG": float("nan")}


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """The axes to reduce over. To torch, an empty list means all of them."""
    chosen = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis_of(dim, x.rank) for dim in chosen] if x.rank else []


def count_of(x: Tensor, dims: Dims) -> Size:
    return product(size(x, axis) for axis in axes_of(x, dims))


def reduce(x: Tensor, operation: str, dims: Dims, keepdim: bool = False) -> Tensor:
    axes = axes_of(x, dims)
    if all(x.shape[axis] for axis in axes):
        return shaping.reduce(x, operation, axes, keepdim)
    value = OF_NOTHING.get(operation, extreme(x.dtype, largest=operation == "MIN"))
    kept = [(axis, n) for axis, n in enumerate(sizes(x)) if keepdim or axis not in axes]
    return expand(x.network.tensor(value, x.dtype), [1 if a in axes else n for a, n in kept])


def extremum(x: Tensor, operation: str, dims: Dims, keepdim: bool = False) -> Tensor:
    """A MAX or MIN that is NaN if any element is. The layer skips them."""
    best = reduce(widened(x), operation, dims, keepdim)
    if not x.dtype.is_floating_point:
        return best
    return where(reduce(is_nan(x).to(x.dtype), "MAX", dims, keepdim) > 0, float("nan"), best)


def _terms(net: Network, x: Tensor) -> Tensor:
    return precise(x.to(net.dtype))


@converter(aten.sum.default, aten.sum.dim_IntList)
def sum_(
    net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any
) -> Tensor:
    return reduce(_terms(net, x), "SUM", dims, keepdim)


@converter(aten.nansum)
def nansum(net: Network, x: Tensor, dims: Dims, keepdim: bool, *, dtype: Any) -> Tensor:
    numbers = where(is_nan(x), 0, x) if x.dtype.is_floating_point else x
    return reduce(_terms(net, numbers), "SUM", dims, keepdim)


@converter(aten.prod.default, aten.prod.dim_int)
def prod(net: Network, x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any) -> Tensor:
    return reduce(_terms(net, x), "PROD", dim, keepdim)


@converter(aten.mean.default, aten.mean.dim)
def mean(
    net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any
) -> Tensor:
    return reduce(x.to(torch.float32), "AVG", dims, keepdim)


@converter(aten.nanmean)
def nanmean(net: Network, x: Tensor, dims: Dims, keepdim: bool, *, dtype: Any) -> Tensor:
    count = reduce((~is_nan(x)).to(torch.float32), "SUM", dims, keepdim)
    return nansum(net, x, dims, keepdim, dtype=dtype) / count


@converter(aten.count_nonzero)
def count_nonzero(net: Network, x: Tensor, dims: Dims) -> Tensor:
    return reduce(x.to(torch.bool).to(torch.int64), "SUM", dims)


@converter(aten.any.default, aten.any.dim, aten.any.dims)
def any_(net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    flags = x.to(torch.bool)
    return flags if dims == [] else reduce(widened(flags), "MAX", dims, keepdim) > 0


@converter(aten.all.default, aten.all.dim, aten.all.dims)
def all_(net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return ~any_(net, ~x.to(torch.bool), dims, keepdim)


@converter(aten.amax, aten.max.default)
def amax(net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return extremum(x, "MAX", dims, keepdim)


@converter(aten.amin, aten.min.default)
def amin(net: Network, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return extremum(x, "MIN", dims, keepdim)


@converter(aten.aminmax)
def aminmax(net: Network, x: Tensor, *, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return amin(net, x, dim, keepdim), amax(net, x, dim, keepdim)


@converter(aten.max.dim)
def max_dim(net: Network, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _extreme_and_place(x, "MAX", dim, keepdim)


@converter(aten.min.dim)
def min_dim(net: Network, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _extreme_and_place(x, "MIN", dim, keepdim)


@converter(aten.argmax)
def argmax(net: Network, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return _place(x, "MAX", dim, keepdim)


@converter(aten.argmin)
def argmin(net: Network, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return _place(x, "MIN", dim, keepdim)


def _place(x: Tensor, operation: str, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return _extreme_and_place(x, operation, dim, keepdim)[1]
    _, place = _extreme_and_place(reshape(widened(x), [-1]), operation, 0, False)
    return reshape(place, [1] * x.rank) if keepdim else place


def _extreme_and_place(x: Tensor, operation: str, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The first of equal extremes, or the first NaN. The TopK layer promises neither."""
    if not x.rank:
        return x, x.network.constant(0)
    x = widened(x)
    best = extremum(x, operation, dim, keepdim=True)
    is_best = x.equals(best) | is_nan(x) if x.dtype.is_floating_point else x.equals(best)
    places = where(is_best, positions(x, dim), torch.iinfo(torch.int32).max)
    return best if keepdim else squeeze(best, [dim]), reduce(places, "MIN", dim, keepdim)


def positions(x: Tensor, dim: int) -> Tensor:
    """Each element's index along an axis, as int32, in a shape that broadcasts against ``x``."""
    index = shaping.arange(x.network, size(x, dim)).to(torch.int32)
    return shaping.along(index, axis_of(dim, x.rank), x.rank)


@converter(aten.logsumexp.default, aten.special_logsumexp)
def logsumexp(net: Network, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    x = x.to(torch.float32)
    largest = reduce(x, "MAX", dims, keepdim=True)
    shift = where(is_inf(largest), 0, largest)
    result = log(reduce(exp(x - shift), "SUM", dims, keepdim=True)) + shift
    return result if keepdim else squeeze(result, axes_of(x, dims))
