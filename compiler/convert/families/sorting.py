"""Sorting, and all that picks from a sorted order."""

import math

import torch
from torch import ops

from compiler.convert.extra_work import split_around
from compiler.convert.families.reduction import reduce
from compiler.convert.network import Network
from compiler.convert.numerics import is_nan, maximum, where, widened
from compiler.convert.ranking import LARGEST_K, Ranked, in_order, merging_cost, taken, top
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import axis_of, narrow, reshape, size, squeeze
from compiler.convert.tensor import Size, Tensor
from compiler.program.program import fake_of

aten = ops.aten


@converter(aten.topk.default)
def topk(net: Network, x: Tensor, k: Size, dim: int, largest: bool, is_sorted: bool) -> Ranked:
    if not x.rank:
        return x, net.constant(0)
    most = k if isinstance(k, int) else net.budget.span(fake_of(net.node.args[1])).max
    if most <= LARGEST_K and (isinstance(k, int) or not net.is_in_body):
        return top(widened(x), k, axis_of(dim, x.rank), largest)
    values, indices = sort(net, x, dim, largest)
    return narrow(values, dim, 0, k), narrow(indices, dim, 0, k)


@converter(aten.sort.default, aten.sort.stable)
def sort(net: Network, x: Tensor, dim: int, descending: bool, stable: bool = False) -> Ranked:
    if not x.rank:
        return x, net.constant(0)
    axis, budget = axis_of(dim, x.rank), net.budget
    shape = fake_of(net.node.args[0]).shape if x.is_dynamic else x.shape
    length, lines = shape[axis], math.prod([*shape[:axis], *shape[axis + 1 :]])
    detour = f"TensorRT sorts at most {LARGEST_K:,} elements, so it would sort and merge pieces"
    budget.spend(budget.estimate(merging_cost, lines, length), split_around(net.node), detour)
    return in_order(widened(x), axis, descending, bool(stable), budget.span(length).max)


@converter(aten.argsort.default, aten.argsort.stable)
def argsort(net: Network, x: Tensor, dim: int, descending: bool, stable: bool = False) -> Tensor:
    return sort(net, x, dim, descending, stable)[1]


@converter(aten.msort)
def msort(net: Network, x: Tensor) -> Tensor:
    return sort(net, x, 0, False)[0]


@converter(aten.kthvalue.default)
def kthvalue(net: Network, x: Tensor, k: Size, dim: int, keepdim: bool) -> Ranked:
    if not x.rank:
        return x, net.constant(0)
    values, indices = topk(net, x, _fixed(k), dim, False, True)
    return _kept((narrow(values, dim, k - 1, 1), narrow(indices, dim, k - 1, 1)), dim, keepdim)


def _fixed(count: Size) -> int:
    if isinstance(count, Tensor):
        raise Decline("it would sort a dynamic number of elements", shape=True)
    return count


def _kept(picked: Ranked, dim: int, keepdim: bool) -> Ranked:
    return picked if keepdim else (squeeze(picked[0], [dim]), squeeze(picked[1], [dim]))


@converter(aten.median.dim)
def median_dim(net: Network, x: Tensor, dim: int, keepdim: bool) -> Ranked:
    return _median(x, dim, keepdim, skips_nan=False)


@converter(aten.nanmedian.dim)
def nanmedian_dim(net: Network, x: Tensor, dim: int, keepdim: bool) -> Ranked:
    return _median(x, dim, keepdim, skips_nan=True)


@converter(aten.median.default)
def median(net: Network, x: Tensor) -> Tensor:
    return _median(_flat(x), 0, False, skips_nan=False)[0]


@converter(aten.nanmedian.default)
def nanmedian(net: Network, x: Tensor) -> Tensor:
    return _median(_flat(x), 0, False, skips_nan=True)[0]


def _flat(x: Tensor) -> Tensor:
    if 0 in x.shape:
        raise Decline("an empty tensor has no median", shape=True)
    return reshape(widened(x), [-1])


def _median(x: Tensor, dim: int, keepdim: bool, skips_nan: bool) -> Ranked:
    """The lower of the two middle values. NaNs are sorted last."""
    net = x.network
    if not x.rank:
        return x, net.constant(0)
    length = _fixed(size(x, dim))
    numbers = reduce((~is_nan(x)).to(torch.int32), "SUM", dim, keepdim=True)
    middle = maximum(numbers - 1, 0) // 2
    place = middle if skips_nan else where(numbers < length, numbers, middle)
    values, indices = (taken(part, dim, place) for part in sort(net, x, dim, False))
    return _kept((values, indices), dim, keepdim)
