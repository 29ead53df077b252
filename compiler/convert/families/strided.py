"""Diagonals, triangles, and sliding windows. Lowering turns ``as_strided`` into indexing."""

from collections.abc import Sequence

from torch import ops

from compiler.convert import shaping
from compiler.convert.families.padding import constant_pad
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, larger, size, smaller
from compiler.convert.tensor import Size, Tensor

aten = ops.aten


def diagonal_span(rows: Size, columns: Size, offset: int) -> tuple[Size, Size, Size]:
    """The start, length and step of a diagonal in the flattened matrix."""
    down, across = max(-offset, 0), max(offset, 0)
    count = larger(smaller(rows - down, columns - across), 0)
    return columns * down if down else across, count, columns + 1


@converter(aten.diagonal.default, aten.diagonal_copy.default)
def diagonal(net: Network, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    last = (axis_of(dim1, x.rank), axis_of(dim2, x.rank))
    matrices = shaping.permute(x, [*(axis for axis in range(x.rank) if axis not in last), *last])
    span = diagonal_span(size(x, dim1), size(x, dim2), offset)
    return shaping.narrow(shaping.flatten(matrices, -2), -1, *span)


@converter(aten.diag_embed.default)
def diag_embed(net: Network, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    row = shaping.unsqueeze(constant_pad(net, x, [max(offset, 0), max(-offset, 0)]), -2)
    length = size(row, -1)
    matrices = net.where(_offsets(net, length, length).equals(offset), row, False)
    last = (axis_of(dim1, row.rank), axis_of(dim2, row.rank))
    order = [*(axis for axis in range(row.rank) if axis not in last), *last]
    return shaping.unpermute(matrices, order)


@converter(aten.tril.default)
def tril(net: Network, x: Tensor, diagonal: Size) -> Tensor:
    return net.where(_offsets(net, size(x, -2), size(x, -1)) > diagonal, False, x)


@converter(aten.triu.default)
def triu(net: Network, x: Tensor, diagonal: Size) -> Tensor:
    return net.where(_offsets(net, size(x, -2), size(x, -1)) < diagonal, False, x)


def _offsets(net: Network, rows: Size, columns: Size) -> Tensor:
    """Which diagonal each element of a matrix is on."""
    return shaping.arange(net, columns) - shaping.unsqueeze(shaping.arange(net, rows), 1)


@converter(aten.unfold.default, aten.unfold_copy.default)
def unfold(net: Network, x: Tensor, dim: int, length: int, step: int) -> Tensor:
    if not x.rank:
        return shaping.flatten(x)
    axis, count = axis_of(dim, x.rank), (size(x, dim) - length) // step + 1
    windows = shaping.gather(x, axis, _lattice(net, [count, length], [step, 1]))
    return shaping.move_axis(windows, axis + 1, -1)


@converter(aten.im2col.default)
def im2col(
    net: Network,
    x: Tensor,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    first = x.rank - 3
    x = constant_pad(net, x, [padding[-1], padding[-1], padding[0], padding[0]])
    for axis, side in ((first + 2, -1), (first + 1, 0)):
        reach = dilation[side] * (kernel[side] - 1) + 1
        count = (size(x, axis) - reach) // stride[side] + 1
        taps = _lattice(net, [kernel[side], count], [dilation[side], stride[side]])
        x = shaping.gather(x, axis, taps)
    # The axes are now: channel, kernel row, output row, kernel column, output column.
    return shaping.flatten(shaping.flatten(shaping.move_axis(x, -2, -3), -2), first, -2)


def _lattice(net: Network, shape: Sequence[Size], steps: Sequence[int]) -> Tensor:
    """A matrix of positions, which advance by one of ``steps`` along each of its axes."""
    rows, columns = (shaping.arange(net, length) * step for length, step in zip(shape, steps))
    return shaping.unsqueeze(rows, 1) + columns
