"""Reading at positions that a tensor gives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import axis_of, from_front, size
from compiler.convert.tensor import Size, Tensor

aten = ops.aten
Indices = Sequence[Tensor | None]
MASKS = (torch.bool, torch.uint8)


class Selection(NamedTuple):
    """Advanced indexing as one index into one axis, into which the indexed axes are merged."""

    axes: list[int]
    positions: Tensor

    @property
    def place(self) -> int:
        """Where the index's axes go in the result: first, unless the indexed axes are adjacent."""
        return self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0

    def merged(self, x: Tensor) -> Tensor:
        together = shaping.permute(x, self._order(x.rank))
        return shaping.flatten(together, self.place, self.place + len(self.axes) - 1)

    def unmerged(self, merged: Tensor, x: Tensor) -> Tensor:
        if len(self.axes) == 1:
            return merged
        order = self._order(x.rank)
        return shaping.unpermute(shaping.reshape(merged, [size(x, axis) for axis in order]), order)

    def _order(self, rank: int) -> list[int]:
        others = [axis for axis in range(rank) if axis not in self.axes]
        return [*others[: self.place], *self.axes, *others[self.place :]]


def selection(net: Network, x: Tensor, indices: Indices) -> Selection:
    spelled = [part for index in indices for part in _as_integers(net, index)]
    given = {axis: index for axis, index in enumerate(spelled) if index is not None}
    positions: Size | None = None
    for axis, index in given.items():
        length = size(x, axis)
        offset = from_front(index.to(torch.int64), length)
        positions = offset if positions is None else positions * length + offset
    if not isinstance(positions, Tensor):
        raise Decline("it has no index")
    return Selection(list(given), positions)


def _as_integers(net: Network, index: Tensor | None) -> Indices:
    if index is None or index.dtype not in MASKS:
        return [index]
    if index.constant is None or not index.rank:
        remedy = "Index with integers, or choose with torch.where."
        raise Decline("how many elements its mask selects depends on data", remedy, shape=True)
    return [net.constant(part) for part in index.constant.nonzero().unbind(1)]


@converter(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(net: Network, x: Tensor, indices: Indices) -> Tensor:
    chosen = selection(net, x, indices)
    return shaping.gather(chosen.merged(x), chosen.place, chosen.positions)


@converter(aten.embedding)
def embedding(net: Network, table: Tensor, ids: Tensor, *training_only: object) -> Tensor:
    return shaping.gather(table, 0, ids)


@converter(aten.index_select.default)
def index_select(net: Network, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return shaping.gather(x, dim, shaping.flatten(index)) if x.rank else x


@converter(aten.gather.default)
def gather(
    net: Network, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False
) -> Tensor:
    data, positions = (net.tensor(part, part.dtype, 1) for part in (x, index))
    mode = net.trt.GatherMode.ELEMENT
    result = net.add("gather_v2", data, positions, mode, axis=axis_of(dim, x.rank))
    return shaping.reshape_like(result, index)


@converter(aten.take.default)
def take(net: Network, x: Tensor, positions: Tensor) -> Tensor:
    return index(net, shaping.flatten(x), [positions])


@converter(aten.take_along_dim.default)
def take_along_dim(net: Network, x: Tensor, positions: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return shaping.gather(shaping.flatten(x), 0, shaping.flatten(positions))
    if not x.rank:
        return x
    axis, length = axis_of(dim, x.rank), size(x, dim)
    common = shaping.common_shape(x, positions)
    wrapped = positions % length  # as in eager, where no index is out of range
    data = shaping.expand(x, shaping.replaced(common, axis, length))
    shape = shaping.replaced(common, axis, size(positions, axis))
    return gather(net, data, axis, shaping.expand(wrapped, shape))


@converter(aten.one_hot)
def one_hot(net: Network, x: Tensor, classes: Size) -> Tensor:
    if classes == -1:
        raise Decline("the number of classes depends on data", "Pass num_classes.", shape=True)
    return shaping.unsqueeze(x, -1).equals(shaping.arange(net, classes))
