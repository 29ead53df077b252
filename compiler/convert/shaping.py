"""Moving data about, with fixed or dynamic sizes. Converters of every family build on these."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch

from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.fakes import size_of

if TYPE_CHECKING:
    from compiler.convert.network import Network


def axis_of(dim: int, rank: int) -> int:
    """``dim`` counted from the front. torch lets a rank-0 tensor have the axes 0 and -1."""
    return dim % max(rank, 1)


def axis_mask(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in set(axes))


def size(x: Tensor, dim: int) -> Size:
    if x.shape[dim] != DYNAMIC:
        return x.shape[dim]
    net = x.network
    return net.add("gather", net.add("shape", x), net.constant(axis_of(dim, x.rank)), 0)


def sizes(x: Tensor) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def product(factors: Iterable[Size]) -> Size:
    fixed, dynamic = 1, None
    for factor in factors:
        if isinstance(factor, int):
            fixed *= factor
        else:
            dynamic = factor if dynamic is None else dynamic * factor
    return fixed if dynamic is None else dynamic if fixed == 1 else dynamic * fixed


def are_fixed(values: Iterable[Size]) -> bool:
    return all(isinstance(value, int) for value in values)


def vector(net: Network, values: Sequence[Size]) -> Tensor:
    """Sizes as a 1-D int64 tensor."""
    parts = []
    for fixed, group in groupby(values, lambda value: isinstance(value, int)):
        run = list(group)
        parts += [net.constant(run)] if fixed else [net.tensor(x, torch.int64, 1) for x in run]
    return concatenate(parts, 0) if parts else net.constant([], torch.int64)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """``x`` in another shape, in which one size may be -1."""
    if not are_fixed(shape):
        inputs = {1: vector(x.network, shape)}
        return x.network.add("shuffle", x, inputs=inputs, zero_is_placeholder=False)
    fixed: Any = tuple(shape)
    if fixed == x.shape and not x.is_dynamic:
        return x
    if x.weight:
        return x.map(lambda tensor: tensor.reshape(fixed))
    return x.network.add("shuffle", x, reshape_dims=fixed, zero_is_placeholder=False)


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    order = [axis_of(dim, x.rank) for dim in dims]
    if order == sorted(order):
        return x
    if x.weight:
        return x.map(lambda tensor: tensor.permute(order))
    return x.network.add("shuffle", x, first_transpose=order)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(source))
    return permute(x, order)


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    axis = dim % (x.rank + 1)
    if x.is_dynamic:
        return x.network.add("unsqueeze", x, x.network.constant([axis]))
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Tensor, dims: Iterable[int]) -> Tensor:
    """Drop axes that are known to have size 1."""
    axes = {axis_of(dim, x.rank) for dim in dims}
    if x.is_dynamic and axes:
        return x.network.add("squeeze", x, x.network.constant(sorted(axes)))
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes]) if axes else x


def window(
    x: Tensor,
    starts: Sequence[Size],
    shape: Sequence[Size],
    steps: Sequence[Size],
    **attributes: Any,
) -> Tensor:
    """TensorRT's slice layer. ``attributes`` may give a ``mode``, and ``inputs`` a fill value.

    Only an axis with a step of 1 may read beyond the edges, since a gather knows no ``mode``.
    """
    net, inputs = x.network, dict(attributes.pop("inputs", {}))
    starts, steps = list(starts), list(steps)
    # TensorRT miscounts a slice with a step when it moves it before a reduction, so gather those.
    for axis, (start, length, step) in enumerate(zip(starts, shape, steps)):
        if length in (0, 1):
            steps[axis] = 1
        elif step not in (0, 1):
            x = gather(x, axis, _stepped(net, start, length, step))
            starts[axis], steps[axis] = 0, 1
    fixed = []
    for index, values in enumerate((starts, shape, steps), 1):
        fixed.append(tuple(values) if are_fixed(values) else (1,) * len(values))
        if not are_fixed(values):
            inputs[index] = vector(net, values)
    return net.add("slice", x, *fixed, inputs=inputs, **attributes)


def _stepped(net: Network, start: Size, count: Size, step: Size) -> Tensor:
    if isinstance(start, int) and isinstance(count, int) and isinstance(step, int):
        return net.constant(torch.arange(count) * step + start)
    return arange(net, count) * step + start


def narrow(x: Tensor, dim: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """``length`` elements along one axis, from ``start``, which is within bounds."""
    axis = axis_of(dim, x.rank)
    shape = [length if other == axis else size(x, other) for other in range(x.rank)]
    starts, steps = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
    return window(x, starts, shape, steps)


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast to ``shape``. As in export, a dynamic size is never the one that is stretched."""
    x = x.network.tensor(x, x.dtype, len(shape))
    steps = [
        int(n != 1 or (isinstance(wanted, int) and wanted == 1))
        for n, wanted in zip(x.shape, shape)
    ]
    return x if all(steps) else window(x, [0] * x.rank, shape, steps)


def concatenate(parts: Sequence[Tensor], dim: int) -> Tensor:
    first = parts[0]
    if len(parts) == 1:
        return first
    return first.network.add("concatenation", list(parts), axis=axis_of(dim, first.rank))


def arange(net: Network, count: Size) -> Tensor:
    """0, 1, ... as int64."""
    if isinstance(count, int):
        return net.constant(torch.arange(count))
    inputs = {0: vector(net, [count]), 1: net.constant(0), 2: net.constant([1])}
    return net.add(
        "fill", (1,), net.trt.FillOperation.LINSPACE, net.trt.DataType.INT64, inputs=inputs
    )


def reduce(x: Tensor, operation: str, axes: Iterable[int], keepdim: bool = False) -> Tensor:
    """``operation`` is SUM, PROD, MAX, MIN or AVG. With no axes, nothing is reduced."""
    kind = getattr(x.network.trt.ReduceOperation, operation)
    mask = axis_mask(axis_of(axis, x.rank) for axis in axes) if x.rank else 0
    return x.network.add("reduce", x, kind, mask, keepdim) if mask else x


def smaller(first: Size, second: Size) -> Size:
    if isinstance(first, Tensor):
        return first.network.binary("MIN", first, second)
    return smaller(second, first) if isinstance(second, Tensor) else min(first, second)


def larger(first: Size, second: Size) -> Size:
    if isinstance(first, Tensor):
        return first.network.binary("MAX", first, second)
    return larger(second, first) if isinstance(second, Tensor) else max(first, second)


def from_front(index: Size, length: Size) -> Size:
    """An index, or a tensor of them, with the negative ones counted from the end."""
    if isinstance(index, int):
        return index if index >= 0 else length + index
    if index.weight and isinstance(length, int):
        counted = index.weight.edit(lambda known: torch.where(known < 0, known + length, known))
        return index.network.constant(counted)
    return index.network.where(index < 0, index + length, index)


def replaced(values: Sequence[Size], axis: int, *chosen: Size) -> list[Size]:
    return [*values[:axis], *chosen, *values[axis + 1 :]]


def flatten(x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    """Merge the axes from ``first`` to ``last``. A rank-0 tensor becomes a vector."""
    first, last = axis_of(first, x.rank), axis_of(last, x.rank)
    if x.rank and first == last:
        return x
    shape = sizes(x)
    return reshape(x, [*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """``x`` with axes of size 1 around it, so that its first axis broadcasts at ``axis``."""
    return (
        x if rank == x.rank else reshape(x, [*[1] * axis, *sizes(x), *[1] * (rank - axis - x.rank)])
    )


def gather(x: Tensor, dim: int, index: Size) -> Tensor:
    """The axis is replaced by those of ``index``, which holds no negative number."""
    net = x.network
    is_usable = isinstance(index, Tensor) and index.dtype == torch.int32
    positions = index if is_usable else net.tensor(index, torch.int64)
    return net.add("gather", x, positions, axis_of(dim, x.rank))


def settled(net: Network, shape: Sequence[Size]) -> list[Size]:
    """The shape of the node's result, with each size fixed that PyTorch knows to be."""
    known = map(size_of, net.result.shape)
    return [fixed if isinstance(fixed, int) else given for fixed, given in zip(known, shape)]


def reshape_like(x: Tensor, other: Tensor) -> Tensor:
    """Axes were merged or added on the way from ``other`` to ``x``; this undoes that."""
    return x if x.rank == other.rank else reshape(x, sizes(other))


def unpermute(x: Tensor, order: Sequence[int]) -> Tensor:
    return permute(x, [order.index(axis) for axis in range(x.rank)])


def common_shape(first: Tensor, second: Tensor) -> list[Size]:
    """The shape that two tensors broadcast to."""
    rank = max(first.rank, second.rank)
    ours, theirs = ([*[1] * (rank - x.rank), *sizes(x)] for x in (first, second))
    return [other if length == 1 else length for length, other in zip(ours, theirs)]
