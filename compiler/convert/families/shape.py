"""Ops that give the same elements another shape or order, or repeat them."""

from collections.abc import Sequence

from torch import ops

from compiler.convert import shaping
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import axis_of, replaced, settled, size, sizes
from compiler.convert.tensor import Operand, Size, Tensor
from compiler.device.dtypes import DYNAMIC

aten = ops.aten


@converter(aten.clone, aten.contiguous, aten.alias, aten.alias_copy, aten.detach, aten.detach_copy)
@converter(aten.lift_fresh, aten.lift_fresh_copy, aten.resolve_conj, aten.resolve_neg)
def unchanged(net: Network, x: Tensor) -> Tensor:
    return x


@converter(aten.copy.default)
def copy(net: Network, x: Tensor, source: Operand) -> Tensor:
    return shaping.expand(net.tensor(source, x.dtype), sizes(x))


@converter(aten.view.default, aten.view_copy.default, aten.reshape, aten._unsafe_view)
@converter(aten._reshape_copy)
def reshape(net: Network, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return shaping.reshape(x, settled(net, shape))


@converter(aten.view_as, aten.reshape_as)
def reshape_as(net: Network, x: Tensor, other: Tensor) -> Tensor:
    return shaping.reshape(x, sizes(other))


@converter(aten.flatten.using_ints, aten.ravel)
def flatten(net: Network, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return shaping.flatten(x, start_dim, end_dim)


@converter(aten.unflatten.int)
def unflatten(net: Network, x: Tensor, dim: int, parts: Sequence[Size]) -> Tensor:
    return reshape(net, x, replaced(sizes(x), axis_of(dim, x.rank), *parts))


@converter(aten.squeeze, aten.squeeze_copy)
def squeeze(net: Network, x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    dims = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    if x.rank and any(x.shape[axis] == DYNAMIC for axis in dims):
        remedy = "Squeeze only axes whose size is fixed, by naming them."
        raise Decline("its rank depends on whether a dynamic size is 1", remedy, shape=True)
    return shaping.squeeze(x, [axis for axis in dims if x.rank and x.shape[axis] == 1])


@converter(aten.unsqueeze, aten.unsqueeze_copy)
def unsqueeze(net: Network, x: Tensor, dim: int) -> Tensor:
    return shaping.unsqueeze(x, dim)


@converter(aten.permute, aten.permute_copy)
def permute(net: Network, x: Tensor, dims: Sequence[int]) -> Tensor:
    return shaping.permute(x, dims)


@converter(aten.transpose.int, aten.transpose_copy, aten.swapaxes, aten.swapdims)
@converter(aten.mT, aten.mH, aten.adjoint)
def transpose(net: Network, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return shaping.permute(x, order)


@converter(aten.t, aten.t_copy, aten.numpy_T, aten.matrix_H)
def reverse_axes(net: Network, x: Tensor) -> Tensor:
    return shaping.permute(x, range(x.rank)[::-1])


@converter(aten.movedim, aten.moveaxis)
def movedim(net: Network, x: Tensor, source: int | list[int], target: int | list[int]) -> Tensor:
    sources, targets = (
        [axis_of(dim, x.rank) for dim in ([dims] if isinstance(dims, int) else dims)]
        for dims in (source, target)
    )
    moved = dict(zip(targets, sources))
    rest = (axis for axis in range(x.rank) if axis not in sources)
    return shaping.permute(x, [moved[n] if n in moved else next(rest) for n in range(x.rank)])


@converter(aten.expand, aten.expand_copy, aten.broadcast_to)
def expand(net: Network, x: Tensor, shape: Sequence[Size], *, implicit: bool = False) -> Tensor:
    kept = [size(x, axis - len(shape)) if n == -1 else n for axis, n in enumerate(shape)]
    return shaping.expand(x, settled(net, kept))


@converter(aten.expand_as)
def expand_as(net: Network, x: Tensor, other: Tensor) -> Tensor:
    return shaping.expand(x, sizes(other))


@converter(aten.repeat, aten.tile)
def repeat(net: Network, x: Tensor, counts: Sequence[Size]) -> Tensor:
    x = net.tensor(x, x.dtype, len(counts))
    counts = [*[1] * (x.rank - len(counts)), *counts]
    shape = [shaping.product(pair) for pair in zip(sizes(x), counts)]
    if all(1 in pair for pair in zip(x.shape, counts)):
        return shaping.expand(x, shape)
    return shaping.window(x, [0] * x.rank, shape, [1] * x.rank, mode=net.trt.SampleMode.WRAP)


@converter(aten.repeat_interleave.self_int)
def repeat_interleave(
    net: Network, x: Tensor, count: Size, dim: int | None, *, output_size: Size | None
) -> Tensor:
    x = shaping.flatten(x) if dim is None or not x.rank else x
    axis = axis_of(dim or 0, x.rank)
    spread = shaping.unsqueeze(x, axis + 1)
    repeated = shaping.expand(spread, replaced(sizes(spread), axis + 1, count))
    return shaping.flatten(repeated, axis, axis + 1)


@converter(aten.pixel_shuffle)
def pixel_shuffle(net: Network, x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = sizes(x)
    cells = [shaping.product(batch) * (channels // factor**2), factor, factor, height, width]
    shape = [*batch, channels // factor**2, height * factor, width * factor]
    return _regrouped(x, cells, [0, 3, 1, 4, 2], shape)


@converter(aten.pixel_unshuffle)
def pixel_unshuffle(net: Network, x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = sizes(x)
    rows, columns = height // factor, width // factor
    cells = [shaping.product([*batch, channels]), rows, factor, columns, factor]
    return _regrouped(x, cells, [0, 2, 4, 1, 3], [*batch, channels * factor**2, rows, columns])


@converter(aten.channel_shuffle, aten.native_channel_shuffle)
def channel_shuffle(net: Network, x: Tensor, groups: Size) -> Tensor:
    batch, channels, *rest = shape = sizes(x)
    cells = [batch, groups, channels // groups, shaping.product(rest)]
    return _regrouped(x, cells, [0, 2, 1, 3], shape)


def _regrouped(x: Tensor, cells: list[Size], order: list[int], shape: list[Size]) -> Tensor:
    return shaping.reshape(shaping.permute(shaping.reshape(x, cells), order), shape)
