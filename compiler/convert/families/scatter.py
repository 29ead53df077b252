"""Writing at positions that a tensor gives."""

import math
from itertools import zip_longest
from typing import Any

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.checks.lookups import lookups_of
from compiler.convert.families import reduction
from compiler.convert.families.accumulating import Load, accumulated, combined
from compiler.convert.families.indexing import MASKS, Indices, Selection, selection
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, replaced, size, sizes
from compiler.convert.tensor import Operand, Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.fakes import size_of
from compiler.program.ops import base_name
from compiler.program.program import fake_of

aten = ops.aten
OLD_NAMES = {"add": "sum", "multiply": "prod"}


@converter(aten.scatter)
def scatter(
    net: Network, x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str = ""
) -> Tensor:
    return scatter_reduce(net, x, dim, index, source, OLD_NAMES.get(reduce, ""))


@converter(aten.scatter_add.default)
def scatter_add(net: Network, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce(net, x, dim, index, source, "sum")


@converter(aten.scatter_reduce.two)
def scatter_reduce(
    net: Network,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Operand,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    if 0 in index.shape:
        return x
    data, index = net.tensor(x, x.dtype, 1), net.tensor(index, torch.int64, 1)
    axis, updates = axis_of(dim, x.rank), net.tensor(source, x.dtype, data.rank)
    # The source may be larger than the index, and a number stands for all of it.
    steps = [int(n != 1) for n in updates.shape]
    if updates.is_dynamic or updates.shape != index.shape:
        updates = shaping.window(updates, [0] * data.rank, sizes(index), steps)
    if not reduce:
        return shaping.reshape_like(_written(data, axis, index, updates), x)
    index, updates = _widened(index, data, axis, -1), _widened(updates, data, axis, 0)
    load = _load(net, data, axis, index)
    return shaping.reshape_like(
        accumulated(data, axis, index, updates, load, reduce, include_self), x
    )


def _widened(x: Tensor, data: Tensor, axis: int, fill: int) -> Tensor:
    """``x``, padded to the size of ``data`` along the other axes."""
    shape = replaced(sizes(data), axis, size(x, axis))
    if shape == list(x.shape):
        return x
    net = x.network
    filled = {"mode": net.trt.SampleMode.FILL, "inputs": {4: net.tensor(fill, x.dtype)}}
    return shaping.window(x, [0] * x.rank, shape, [1] * x.rank, **filled)


@converter(aten.index_put.default, aten._unsafe_index_put)
def index_put(
    net: Network, x: Tensor, indices: Indices, values: Operand, accumulate: bool = False
) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    updates = net.tensor(values, x.dtype)
    if len(given) == 1 and given[0][1].dtype in MASKS:
        axis, mask = given[0]
        updates = _with_rank(updates, x.rank - mask.rank + 1)
        if updates.shape[axis] != 1:
            count = net.tensor(size(updates, axis), torch.int64)
            holds = count.equals(_count_chosen(mask)) | count.equals(1)
            net.require(holds, "the mask of index_put does not select one place for each value")
        return _put_masked(x, axis, mask, updates, accumulate)
    return put_at(x, selection(net, x, indices), updates, "sum" if accumulate else "")


@converter(aten.index_copy.default, aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_copy(net: Network, x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    return index_reduce(net, x, dim, index, source, "")


@converter(aten.index_add.default)
def index_add(
    net: Network, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1
) -> Tensor:
    scaled = source if alpha == 1 else source * alpha
    return index_reduce(net, x, dim, index, scaled, "sum")


@converter(aten.index_reduce.default)
def index_reduce(
    net: Network,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Operand,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    data = net.tensor(x, x.dtype, 1)
    chosen = selection(net, data, [*[None] * axis_of(dim, x.rank), shaping.flatten(index)])
    result = put_at(data, chosen, net.tensor(source, x.dtype), reduce, include_self)
    return shaping.reshape_like(result, x)


@converter(aten.put.default)
def put(net: Network, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = shaping.flatten(x)
    result = index_put(net, flat, [shaping.flatten(index)], shaping.flatten(source), accumulate)
    return shaping.reshape_like(result, x)


@converter(aten.masked_scatter.default)
def masked_scatter(net: Network, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = shaping.common_shape(x, mask)
    data, chosen = (shaping.flatten(shaping.expand(part, shape)) for part in (x, mask))
    values = shaping.flatten(source)
    if values.is_dynamic or chosen.is_dynamic or values.shape < chosen.shape:
        holds = _count_chosen(chosen) <= size(values, 0)
        net.require(holds, "the mask of masked_scatter selects more places than there are values")
    return shaping.reshape(_put_masked(data, 0, chosen, values), shape)


def put_at(
    x: Tensor, chosen: Selection, values: Tensor, reduce: str = "", include_self: bool = True
) -> Tensor:
    """``x[chosen] = values``, or else the two combined by ``reduce``."""
    if 0 in chosen.positions.shape:
        return x
    axis, positions = chosen.place, shaping.flatten(chosen.positions)
    data = chosen.merged(x)
    shape = replaced(sizes(data), axis, size(positions, 0))
    selected = replaced(shape, axis, *sizes(chosen.positions))
    updates = shaping.expand(_with_rank(values, len(selected)), selected)
    updates = updates if chosen.positions.rank == 1 else shaping.reshape(updates, shape)
    index = shaping.along(positions, axis, data.rank)
    if reduce:
        load = _load(x.network, data, axis, index)
        total = accumulated(data, axis, index, updates, load, reduce, include_self)
        return chosen.unmerged(total, x)
    return chosen.unmerged(_written(data, axis, shaping.expand(index, shape), updates), x)


def _load(net: Network, data: Tensor, axis: int, index: Tensor) -> Load:
    """The sizes of the node's accumulation. Only its fake values can say how dynamic ones range."""
    places, updates, lookups = data.shape[axis], index.shape[axis], lookups_of(net.node)
    if places == DYNAMIC:
        places = math.prod(lookup.length for lookup in lookups)
    if updates == DYNAMIC:
        shapes = [fake_of(lookup.indices).shape for lookup in lookups]
        is_elementwise = base_name(net.node.target).startswith("scatter")
        updates = shapes[0][axis] if is_elementwise else _broadcast_count(shapes)
    return Load(fake_of(net.node.args[0]).numel(), places, updates)


def _broadcast_count(shapes: list[torch.Size]) -> Any:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return math.prod(next((n for n in lengths if size_of(n) != 1), 1) for lengths in axes)


def _written(data: Tensor, axis: int, index: Tensor, updates: Tensor) -> Tensor:
    net = data.network
    return net.add("scatter", data, index, updates, net.trt.ScatterMode.ELEMENT, axis=axis)


def _with_rank(values: Tensor, rank: int) -> Tensor:
    """An assigned value may have surplus leading axes, if their size is 1."""
    return values.network.tensor(
        shaping.squeeze(values, range(values.rank - rank)), values.dtype, rank
    )


def _put_masked(x: Tensor, axis: int, mask: Tensor, values: Tensor, add: bool = False) -> Tensor:
    """The mask covers the axes from ``axis`` on. No size here depends on what it holds."""
    net, mask = x.network, mask.to(torch.bool)
    values = _with_rank(values, x.rank - mask.rank + 1)
    if 0 in values.shape:
        return x
    if values.shape[axis] == 1:
        spread = shaping.reshape(values, replaced(sizes(values), axis, *[1] * mask.rank))
    else:
        turns = shaping.smaller(_count_before(mask), size(values, axis) - 1)
        spread = shaping.gather(values, axis, turns)
    new = combined(x, spread, "SUM") if add else spread
    return net.where(shaping.along(mask, axis, x.rank), new, x)


def _count_chosen(mask: Tensor) -> Tensor:
    return reduction.reduce(mask.to(torch.bool).to(torch.int32), "SUM", None).to(torch.int64)


def _count_before(mask: Tensor) -> Tensor:
    net, flat = mask.network, shaping.flatten(mask).to(torch.int32)
    axis, total = net.constant(0, torch.int32), net.trt.CumulativeOperation.SUM
    return shaping.reshape_like(net.add("cumulative", flat, axis, total, True, False), mask)
