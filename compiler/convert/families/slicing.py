"""Cutting tensors up, and joining them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, from_front, larger, size, sizes, smaller
from compiler.convert.tensor import Size, Tensor

aten = ops.aten
ENDLESS = 2**31 - 1
"""No axis is longer in TensorRT. Exports write an open end as 2**63 - 1, which would overflow."""


def span(length: Size, start: Size | None, end: Size | None, step: Size = 1) -> tuple[Size, Size]:
    """Where a Python slice of an axis begins, and how many elements it has."""
    first = 0 if start is None else _clamped(start, length)
    last = length if end is None else _clamped(end, length)
    extent = last if first == 0 else larger(last - first, 0)
    if isinstance(step, int):
        step = min(step, ENDLESS)
    return first, extent if step == 1 else (extent + (step - 1)) // step


def _clamped(bound: Size, length: Size) -> Size:
    if isinstance(bound, Tensor):
        return smaller(larger(from_front(bound, length), 0), length)
    if bound >= ENDLESS:
        return length
    return (
        larger(length + max(bound, -ENDLESS), 0) if bound < 0 else bound and smaller(bound, length)
    )


@converter(aten.slice.Tensor, aten.slice_copy.Tensor)
def slice_(
    net: Network, x: Tensor, dim: int, start: Size | None, end: Size | None, step: Size = 1
) -> Tensor:
    length = size(x, dim)
    first, count = span(length, start, end, step)
    # A Tensor equals only itself, so this also holds for an open slice of a dynamic axis.
    if count == length:
        return x
    # Export takes any dynamic size to be 2 or more, so at size 1 such a slice is not as it says.
    if isinstance(net.result, torch.Tensor) and not {start, end} & {2, -2}:
        count = shaping.settled(net, [count] * x.rank)[dim]
    return shaping.narrow(x, dim, first, count, 1 if count == 1 else step)


@converter(aten.narrow.default, aten.narrow_copy.default)
def narrow(net: Network, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    return shaping.narrow(x, dim, from_front(start, size(x, dim)), length)


@converter(aten.select.int, aten.select_copy.int)
def select(net: Network, x: Tensor, dim: int, index: Size) -> Tensor:
    return shaping.squeeze(narrow(net, x, dim, index, 1), [dim])


@converter(aten.unbind.int, aten.unbind_copy.int)
def unbind(net: Network, x: Tensor, dim: int) -> list[Tensor]:
    return [select(net, x, dim, index) for index in range(len(net.result))]


@converter(aten.split_with_sizes, aten.split_with_sizes_copy, aten.unsafe_split_with_sizes)
@converter(aten.split.sizes)
def split_with_sizes(net: Network, x: Tensor, lengths: Sequence[Size], dim: int) -> list[Tensor]:
    starts = accumulate(lengths[:-1], initial=0)
    return [shaping.narrow(x, dim, start, length) for start, length in zip(starts, lengths)]


@converter(aten.split.Tensor, aten.split_copy.Tensor, aten.unsafe_split.Tensor)
def split(net: Network, x: Tensor, length: Size, dim: int) -> list[Tensor]:
    whole = len(net.result) - 1
    return split_with_sizes(net, x, [*[length] * whole, size(x, dim) - length * whole], dim)


@converter(aten.chunk, aten.unsafe_chunk)
def chunk(net: Network, x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return split(net, x, (size(x, dim) + (chunks - 1)) // chunks, dim)


@converter(aten.tensor_split.sections)
def split_evenly(net: Network, x: Tensor, sections: Size, dim: int) -> list[Tensor]:
    total, count = size(x, dim), len(net.result)
    lengths = [(total + (count - 1 - index)) // count for index in range(count)]
    return split_with_sizes(net, x, lengths, dim)


@converter(aten.tensor_split.indices)
def split_at(net: Network, x: Tensor, cuts: Sequence[Size], dim: int) -> list[Tensor]:
    return [slice_(net, x, dim, start, end) for start, end in pairwise([None, *cuts, None])]


@converter(aten.cat.default, aten.concat.default, aten.concatenate.default)
def cat(net: Network, parts: Sequence[Tensor], dim: int) -> Tensor:
    # torch skips an empty vector, whatever the rank of the others.
    filled = [part for part in parts if part.shape != (0,) and part.shape[dim]] or parts[:1]
    return shaping.concatenate([part.to(net.dtype) for part in filled], dim)


@converter(aten.stack.default)
def stack(net: Network, parts: Sequence[Tensor], dim: int) -> Tensor:
    return cat(net, [shaping.unsqueeze(part, dim) for part in parts], dim)


@converter(aten.flip)
def flip(net: Network, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes, shape = {axis_of(dim, x.rank) for dim in dims}, sizes(x)
    starts = [length - 1 if axis in axes else 0 for axis, length in enumerate(shape)]
    steps = [-1 if axis in axes else 1 for axis in range(x.rank)]
    return shaping.window(x, starts, shape, steps) if -1 in steps else x


@converter(aten.roll)
def roll(net: Network, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if not dims or not x.rank:
        return shaping.reshape(_rolled(shaping.flatten(x), shifts[0], 0), sizes(x))
    for shift, dim in zip(shifts, dims):
        x = _rolled(x, shift, dim)
    return x


def _rolled(x: Tensor, shift: Size, dim: int) -> Tensor:
    length = size(x, dim)
    if not shaping.are_fixed([length, shift]):
        # Two joined slices would have a length that the builder cannot simplify, nor resize.
        places = shaping.arange(x.network, length) - shift
        return shaping.gather(x, dim, places % larger(length, 1))
    moved = shift - shift // larger(length, 1) * length
    if moved == 0:
        return x
    kept = length - moved
    parts = [shaping.narrow(x, dim, kept, moved), shaping.narrow(x, dim, 0, kept)]
    return shaping.concatenate(parts, dim)
