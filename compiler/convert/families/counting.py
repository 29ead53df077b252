"""Counting values, and turning counts back into indices."""

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.families.accumulating import Load, accumulated
from compiler.convert.families.reduction import extremum, reduce
from compiler.convert.network import Network
from compiler.convert.numerics import HALVES, floor, is_finite, where
from compiler.convert.ranking import count_at_most
from compiler.convert.registry import Decline, converter
from compiler.convert.tensor import Operand, Size, Tensor
from compiler.program.program import fake_of

aten = ops.aten


@converter(aten.histc.default)
def histc(net: Network, x: Tensor, bins: int, low: Operand, high: Operand) -> Tensor:
    if not isinstance(bins, int) or isinstance(low, Tensor) or isinstance(high, Tensor):
        raise Decline("its bins depend on a dynamic size", shape=True)
    if x.dtype in HALVES:
        raise Decline("torch rounds its bins in half precision", "Cast to float32 first.")
    empty = shaping.expand(net.constant(0, torch.int32), [bins])
    if 0 in x.shape:
        return empty
    values = shaping.flatten(x).to(torch.float32 if x.dtype.is_floating_point else torch.int64)
    ends = _own_range(values) if low == high else net.aligned(values, low, high)[1:]
    first, last = (end.to(values.dtype) for end in ends)
    has_whole_width = low != high and (high - low) % 1 == 0
    places = net.binary("MIN", _bin(values - first, last - first, bins, has_whole_width), bins - 1)
    index = where((values >= first) & (values <= last), places, -1)
    ones = shaping.expand(net.constant(1, torch.int32), shaping.sizes(values))
    load = Load(bins, bins, fake_of(net.node.args[0]).numel())
    return accumulated(empty, 0, index, ones, load, "sum")


def _own_range(values: Tensor) -> list[Tensor]:
    low, high = (extremum(values, operation, 0, keepdim=True) for operation in ("MIN", "MAX"))
    holds = (is_finite(low) & is_finite(high)) | (low > high)  # the latter if there are no values
    values.network.require(holds, "the range of histc is not finite")
    margin = low.equals(high).to(values.dtype)
    return [low - margin, high + margin]


def _bin(offsets: Tensor, width: Tensor, bins: int, has_whole_width: bool) -> Tensor:
    scaled = offsets * bins
    if not scaled.dtype.is_floating_point:
        return scaled // width
    quotient = floor(scaled / width)
    if has_whole_width:  # a GPU's division may fall just short of a whole quotient
        quotient = where((quotient + 1) * width <= scaled, quotient + 1, quotient)
    return quotient.to(torch.int64)


@converter(aten.repeat_interleave.Tensor)
def repeated_indices(net: Network, repeats: Tensor, *, output_size: Size | None) -> Tensor:
    """0 as often as the first count says, then 1, and so on."""
    if output_size is None:
        raise Decline("its length depends on data", "Pass output_size.", shape=True)
    counts = repeats.to(torch.int64)
    net.require(counts > -1, "a count of repeat_interleave is negative")
    message = "the counts of repeat_interleave do not add up to the size of its result"
    net.require(reduce(counts, "SUM", 0).equals(output_size), message)
    axis, total = net.constant(0, torch.int32), net.trt.CumulativeOperation.SUM
    ends = net.add("cumulative", counts, axis, total, False, False)
    longest = net.budget.span(fake_of(net.node.args[0]).shape[0]).max
    return count_at_most(ends, shaping.arange(net, output_size), longest)
