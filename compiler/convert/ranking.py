"""Putting values in order, with TensorRT's TopK layer and past its limit."""

import math
from collections.abc import Callable

import torch

from compiler.convert import shaping
from compiler.convert.extra_work import Cost
from compiler.convert.network import Network
from compiler.convert.numerics import HALVES, extreme, is_nan, where
from compiler.convert.shaping import along, arange, axis_of, gather, size, sizes, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.convert.workarounds.unrolling import cut
from compiler.device.dtypes import DYNAMIC
from compiler.program.private_bounds import powers_below

LARGEST_K = 3840
MICROSECONDS_PER_ELEMENT, MICROSECONDS_PER_SEARCH = 0.010, 0.003
"""Of a sort in pieces: to sort an element in its own piece, and to seek it in one piece."""
Ranked = tuple[Tensor, Tensor]
"""Values, and the indices that they had."""


def top(x: Tensor, k: Size, axis: int, largest: bool) -> Ranked:
    """The first ``k`` in order, which is at most ``LARGEST_K``. Equal values come in any order."""
    if x.rank == 1:  # the layer needs two axes
        values, indices = top(unsqueeze(x, 0), k, 1, largest)
        return shaping.squeeze(values, [0]), shaping.squeeze(indices, [0])
    if not x.dtype.is_floating_point:
        return _layer(x, k, axis, largest)
    # torch puts NaN above inf, and the layer loses it. So the layer ranks keys that hold none.
    if x.dtype in HALVES:  # fp32 has room above their largest value
        wide = x.to(torch.float32)
        keys = where(wide.equals(math.inf), torch.finfo(torch.float32).max, wide)
        _, indices = _layer(where(is_nan(wide), math.inf, keys), k, axis, largest)
    else:
        # NaN ties with inf here, and a second ranking puts just those two in order.
        keys, indices = _layer(where(is_nan(x), math.inf, x), k, axis, largest)
        kinds = where(is_nan(x), 2.0, x.equals(math.inf).to(x.dtype))
        indices = where(keys.equals(math.inf), _layer(kinds, k, axis, largest)[1], indices)
    return taken(x, axis, indices), indices


def _layer(keys: Tensor, k: Size, axis: int, largest: bool) -> Ranked:
    net = keys.network
    operation = net.trt.TopKOperation.MAX if largest else net.trt.TopKOperation.MIN
    fixed, inputs = (k, {}) if isinstance(k, int) else (1, {1: k.to(torch.int32)})
    layer = net.layer("topk", keys, operation, fixed, 1 << axis, inputs=inputs)
    return net.output(layer, 0), net.output(layer, 1)


def taken(x: Tensor, dim: int, index: Tensor) -> Tensor:
    net = x.network
    return net.add("gather_v2", x, index, net.trt.GatherMode.ELEMENT, axis=axis_of(dim, x.rank))


def in_order(x: Tensor, axis: int, descending: bool, stable: bool, longest: int) -> Ranked:
    """A whole axis, of at most ``longest`` elements, sorted."""
    if x.network.is_in_body and x.shape[axis] == DYNAMIC:  # there, the layer's k must be fixed
        return _merged(x, axis, descending, piece=min(max(longest, 1), LARGEST_K))
    if longest > LARGEST_K:
        return _merged(x, axis, descending)
    if stable:
        return _stable(x, size(x, axis), axis, descending)
    return top(x, size(x, axis), axis, descending)


def _stable(x: Tensor, length: Size, axis: int, descending: bool) -> Ranked:
    """The layer promises no order among equals, so they are ranked again by their indices."""
    net = x.network
    values, indices = top(x, length, axis, descending)
    previous = gather(values, axis, shaping.larger(arange(net, length) - 1, 0))
    is_new = _precedes(previous, values, descending).to(torch.int32)
    total = net.trt.CumulativeOperation.SUM
    runs = net.add("cumulative", is_new, net.constant(axis, torch.int32), total, False, False)
    _, order = top(runs * LARGEST_K + indices.to(torch.int32), length, axis, largest=False)
    indices = taken(indices, axis, order)
    return taken(x, axis, indices), indices


def _precedes(first: Tensor, second: Tensor, descending: bool) -> Tensor:
    low, high = (second, first) if descending else (first, second)
    if not low.dtype.is_floating_point:
        return low < high
    return (low < high) | (is_nan(high) & ~is_nan(low))


def _merged(x: Tensor, axis: int, descending: bool, piece: Size | None = None) -> Ranked:
    """Sorts pieces that the layer can take, and merges them all at once. It is stable."""
    net, last = x.network, shaping.move_axis(x, axis, -1)
    *others, length = sizes(last)
    lines = shaping.product(others)
    count = shaping.larger((length + (LARGEST_K - 1)) // LARGEST_K, 1)
    if piece is None:
        piece = shaping.smaller((length + (count - 1)) // count, LARGEST_K)
    places = shaping.reshape(arange(net, count * piece), [count, piece])
    pieces = gather(shaping.reshape(last, [lines, length]), 1, shaping.smaller(places, length - 1))
    pieces = where(places < length, pieces, _last_in_order(x.dtype, descending))
    values, indices = _stable(pieces, piece, 2, descending)
    origins = indices.to(torch.int64) + unsqueeze(arange(net, count), 1) * piece
    origins = shaping.reshape(origins, [lines, count * piece])
    ranks = _ranks(values, lines, count, piece, descending)
    order = net.add("scatter", origins, ranks, origins, net.trt.ScatterMode.ELEMENT, axis=1)
    order = shaping.reshape(shaping.narrow(order, 1, 0, length), [*others, length])
    order = shaping.move_axis(order, -1, axis)
    return taken(x, axis, order), order


def _last_in_order(dtype: torch.dtype, descending: bool) -> float:
    if dtype.is_floating_point and not descending:
        return math.nan
    return extreme(dtype, largest=not descending)


def _ranks(pieces: Tensor, lines: Size, count: Size, piece: Size, descending: bool) -> Tensor:
    """Each element's place in its line: the sum, over the sorted pieces, of those before it."""
    net = pieces.network
    values = shaping.reshape(pieces, [lines, 1, count * piece])
    places = along(arange(net, count * piece), 2, 3)
    starts = along(arange(net, count), 1, 3) * piece

    def is_before(index: Tensor) -> Tensor:
        other = taken(pieces, 2, index)
        wins_a_tie = (starts + index < places) & ~_precedes(values, other, descending)
        return _precedes(other, values, descending) | wins_a_tie

    before = _count_leading(net, is_before, [lines, count, count * piece], piece, LARGEST_K)
    return shaping.reduce(cut(before.to(torch.int32)), "SUM", [1])


def merging_cost(lines: int, length: int) -> Cost:
    """Each element is sought in each piece, with a read for each halving."""
    if length <= LARGEST_K:
        return Cost()
    searches = lines * length * math.ceil(length / LARGEST_K)
    time = lines * length * MICROSECONDS_PER_ELEMENT + searches * MICROSECONDS_PER_SEARCH
    return Cost(time, searches * LARGEST_K.bit_length() * 4)


def _count_leading(
    net: Network, holds: Callable[[Tensor], Tensor], shape: list[Size], length: Size, longest: int
) -> Tensor:
    """A binary search for how many of the indices below ``length`` a condition holds for.

    It must hold for the first ones only. The rounds are unrolled for a length of ``longest``.
    """
    count = shaping.expand(net.constant(0), shape)
    for step in reversed(powers_below(longest + 1, 2)):
        tried = net.binary("MIN", count + step, length)
        count = where(holds(net.binary("MAX", tried - 1, 0)), tried, count)
    return count


def count_at_most(ordered: Tensor, limits: Tensor, longest: int) -> Tensor:
    """How many integers of a sorted vector, of at most ``longest``, are within each limit."""

    def is_within(index: Tensor) -> Tensor:
        return ~(gather(ordered, 0, index) > limits)

    net = ordered.network
    return cut(_count_leading(net, is_within, sizes(limits), size(ordered, 0), longest))
