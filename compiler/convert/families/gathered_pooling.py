"""Pooling that TensorRT's layer cannot do, by gathering each window, one axis at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from compiler.convert.families.reduction import extremum
from compiler.convert.numerics import extreme, is_nan, widened
from compiler.convert.shaping import along, arange, product, reduce, reshape, size, sizes, unsqueeze
from compiler.convert.spatial import take
from compiler.convert.tensor import Tensor

NOWHERE = 1 << 62


class Taps(NamedTuple):
    """The windows along one axis: a row for each output element."""

    axis: int
    positions: Tensor
    valid: Tensor
    """Which of the positions belong to the window."""

    def read(self, x: Tensor, otherwise: float) -> Tensor:
        """``x``, with the two axes of ``positions`` in place of ``axis``."""
        values = take(x, self.axis, self.positions, size(x, self.axis))
        return x.network.where(along(self.valid, self.axis, values.rank), values, otherwise)


def average(x: Tensor, windows: Sequence[Taps]) -> Tensor:
    x = x.to(torch.float32)
    for taps in windows:
        counts = along(reduce(taps.valid.to(x.dtype), "SUM", [1]), taps.axis, x.rank)
        x = reduce(taps.read(x, 0), "SUM", [taps.axis + 1]) / counts
    return x


def maximum(x: Tensor, windows: Sequence[Taps]) -> Tensor:
    x = widened(x)
    for taps in windows:
        x = extremum(taps.read(x, extreme(x.dtype, False)), "MAX", [taps.axis + 1])
    return x


def maximum_with_indices(x: Tensor, windows: Sequence[Taps]) -> tuple[Tensor, Tensor]:
    """Indices count through the pooled axes. torch gives the last NaN, else the first maximum."""
    net, x = x.network, widened(x)
    pooled = sizes(x)[windows[0].axis :]
    indices = net.tensor(reshape(arange(net, product(pooled)), pooled), torch.int64, x.rank)
    # The lowest key wins, so a NaN's is negative and falls as its index rises.
    keys = net.where(is_nan(x), -1 - indices, indices)
    for taps in windows:
        values, rivals = taps.read(x, extreme(x.dtype, False)), taps.read(keys, NOWHERE)
        x = extremum(values, "MAX", [taps.axis + 1])
        wins = values.equals(unsqueeze(x, taps.axis + 1)) | (rivals < 0)
        keys = reduce(net.where(wins, rivals, NOWHERE), "MIN", [taps.axis + 1])
    return x, net.where(keys < 0, -1 - keys, keys)
