"""Sorting, and all that picks from a sorted order."""

import math

import torch
from torch import ops

from compiler.convert.families.reduction import reduce
from compiler.convert.network import Network
from compiler.convert.numerics import HALVES, is_nan, maximum, where, widened
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import axis_of, narrow, reshape, size, squeeze, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.program.private_bounds import is_at_most

aten = ops.aten

LARGEST_K = 3840
Ranked = tuple[Tensor, Tensor]
"""Values, and the indices that they had."""


@converter(aten.topk.default)
def topk(net: Network, x: Tensor, k: Size, dim: int, largest: bool, is_sorted: bool) -> Ranked:
    if not x.rank:
        return x, net.constant(0)
    if isinstance(k, Tensor):
        result = net.result[0] if isinstance(net.result, tuple | list) else net.result
        if result.dim() != x.rank or not is_at_most(result.shape[dim], LARGEST_K):
            remedy = f"Export the dynamic size with max={LARGEST_K} or less."
            raise Decline(f"TensorRT sorts at most {LARGEST_K} elements", remedy, shape=True)
    elif k > LARGEST_K:
        raise Decline(f"TensorRT sorts at most {LARGEST_K} elements, not {k}", shape=True)
    if x.rank == 1:  # the layer needs two axes
        values, indices = _top(unsqueeze(widened(x), 0), k, 1, largest)
        return squeeze(values, [0]), squeeze(indices, [0])
    return _top(widened(x), k, axis_of(dim, x.rank), largest)


def _top(x: Tensor, k: Size, axis: int, largest: bool) -> Ranked:
    """torch puts NaN above inf, and the layer loses it. So the layer ranks keys that hold none."""
    if not x.dtype.is_floating_point:
        return _layer(x, k, axis, largest)
    if x.dtype in HALVES:  # fp32 has room above their largest value
        wide = x.to(torch.float32)
        keys = where(wide.equals(math.inf), torch.finfo(torch.float32).max, wide)
        _, indices = _layer(where(is_nan(wide), math.inf, keys), k, axis, largest)
    else:
        # NaN ties with inf here, and a second ranking puts just those two in order.
        keys, indices = _layer(where(is_nan(x), math.inf, x), k, axis, largest)
        kinds = where(is_nan(x), 2.0, x.equals(math.inf).to(x.dtype))
        indices = where(keys.equals(math.inf), _layer(kinds, k, axis, largest)[1], indices)
    return _along(x, axis, indices), indices


def _layer(keys: Tensor, k: Size, axis: int, largest: bool) -> Ranked:
    net = keys.network
    operation = net.trt.TopKOperation.MAX if largest else net.trt.TopKOperation.MIN
    fixed, inputs = (k, {}) if isinstance(k, int) else (1, {1: k.to(torch.int32)})
    layer = net.layer("topk", keys, operation, fixed, 1 << axis, inputs=inputs)
    return net.output(layer, 0), net.output(layer, 1)


@converter(aten.sort.default, aten.sort.stable)
def sort(net: Network, x: Tensor, dim: int, descending: bool, stable: bool = False) -> Ranked:
    return topk(net, x, size(x, dim) if x.rank else 1, dim, descending, True)


@converter(aten.argsort.default, aten.argsort.stable)
def argsort(net: Network, x: Tensor, dim: int, descending: bool, stable: bool = False) -> Tensor:
    return sort(net, x, dim, descending)[1]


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
    values, indices = (_along(part, dim, place) for part in sort(net, x, dim, False))
    return _kept((values, indices), dim, keepdim)


def _along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    net = x.network
    return net.add("gather_v2", x, index, net.trt.GatherMode.ELEMENT, axis=axis_of(dim, x.rank))
