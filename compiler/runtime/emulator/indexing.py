"""Layers that read or write at positions given by a tensor."""

import torch
from torch import Tensor

from compiler.runtime.emulator.layer_step import (
    LayerStep,
    along,
    integers,
    require,
    require_broadcastable,
    require_same_dtype,
    torch_dtype,
)
from compiler.runtime.emulator.registry import emulates

# One index tensor for each leading axis of the data. They broadcast together.
Coordinates = list[Tensor]


@emulates("GATHER")
def gather(step: LayerStep) -> Tensor:
    data, indices = step.operand(), _indices(step.operand(1))
    mode, batch_rank = step.layer.mode.name, step.layer.num_elementwise_dims
    if mode == "ND":
        return _read(step, data, _nd_coordinates(data, indices, batch_rank))
    axis = step.layer.axis
    require(batch_rank <= axis < data.dim(), f"axis {axis} is invalid for rank {data.dim()}")
    if mode == "ELEMENT":
        return _read(step, data, _element_coordinates(data, indices, axis))
    return _read(step, data, _default_coordinates(data, indices, axis, batch_rank))


def _indices(value: Tensor) -> Tensor:
    require(value.dtype in (torch.int32, torch.int64), f"indices cannot be {value.dtype}")
    return value.long()


def _positions(lengths: torch.Size, rank: int) -> Coordinates:
    return [along(torch.arange(length), axis, rank) for axis, length in enumerate(lengths)]


def _default_coordinates(data: Tensor, indices: Tensor, axis: int, batch_rank: int) -> Coordinates:
    batch, rest = indices.shape[:batch_rank], indices.shape[batch_rank:]
    require_broadcastable(data.shape[:batch_rank], batch)
    spread = indices.reshape((*batch, *[1] * (axis - batch_rank), *rest))
    return [*_positions(data.shape[:axis], spread.dim()), spread]


def _element_coordinates(data: Tensor, indices: Tensor, axis: int) -> Coordinates:
    listed = f"{tuple(data.shape)} and {tuple(indices.shape)}"
    require(data.dim() == indices.dim(), f"ranks differ: {listed}")
    require(
        all(other == axis or n <= data.shape[other] for other, n in enumerate(indices.shape)),
        f"the indices are larger than the data: {listed}",
    )
    coordinates = _positions(indices.shape, indices.dim())
    coordinates[axis] = indices
    return coordinates


def _nd_coordinates(data: Tensor, indices: Tensor, batch_rank: int) -> Coordinates:
    batch = data.shape[:batch_rank]
    require(batch == indices.shape[:batch_rank], "the data and indices differ in leading lengths")
    require(batch_rank + indices.shape[-1] <= data.dim(), "the indices name too many axes")
    return [*_positions(batch, indices.dim() - 1), *indices.unbind(-1)]


def _read(step: LayerStep, data: Tensor, coordinates: Coordinates) -> Tensor:
    """Negative indices count from the end of a static axis, and those out of range read zero."""
    declared = tuple(step.layer.get_input(0).shape)
    inside, clamped = torch.tensor(True), []
    for axis, index in enumerate(coordinates):
        length = data.shape[axis]
        require(
            declared[axis] != -1 or not (index < 0).any(),
            f"a negative index is undefined on axis {axis}, whose length is dynamic",
        )
        inside = inside & (index >= -length) & (index < length)
        clamped.append(index.clamp(-length, length - 1))
    trailing = data.shape[len(coordinates) :]
    if data.numel() == 0:
        return data.new_zeros((*inside.shape, *trailing))
    # A leading axis of length 1 keeps torch from treating scalar indices as Python integers.
    result = data[tuple(index[None] for index in clamped)][0]
    if inside.all():
        return result
    return torch.where(inside[(..., *[None] * len(trailing))], result, result.new_zeros(()))


@emulates("SCATTER")
def scatter(step: LayerStep) -> Tensor:
    data, indices, updates = step.operand(), _indices(step.operand(1)), step.operand(2)
    require_same_dtype(data, updates)
    if step.layer.mode.name == "ND":
        coordinates = _nd_coordinates(data, indices, 0)
        expected = (*indices.shape[:-1], *data.shape[len(coordinates) :])
    else:
        coordinates = _element_coordinates(data, indices, step.layer.axis)
        expected = tuple(indices.shape)
    require(updates.shape == expected, f"updates are {tuple(updates.shape)}, not {expected}")
    return _write(data, coordinates, updates)


def _write(data: Tensor, coordinates: Coordinates, updates: Tensor) -> Tensor:
    for axis, index in enumerate(coordinates):
        length = data.shape[axis]
        inside = ((index >= 0) & (index < length)).all()
        require(inside, f"an index is out of range for axis {axis} of length {length}")
    result = data.index_put(tuple(coordinates), updates)
    written = result[tuple(coordinates)]
    agree = (written == updates) | (written.isnan() & updates.isnan())
    require(agree.all(), "writing different values to one element is undefined")
    return result


@emulates("ONE_HOT")
def one_hot(step: LayerStep) -> Tensor:
    indices, (off, on) = _indices(step.operand()), step.operand(1)
    depth = integers(step.operand(2))[0]
    require(depth > 0, f"the depth is {depth}, but must be positive")
    indices = torch.where(indices < 0, indices + depth, indices)
    hot = indices.unsqueeze(-1) == torch.arange(depth)
    return torch.where(hot, on, off).movedim(-1, step.layer.axis)


@emulates("NON_ZERO")
def non_zero(step: LayerStep) -> Tensor:
    return step.operand().nonzero().T.to(torch_dtype(step.layer.get_output(0).dtype))


@emulates("KV_CACHE_UPDATE")
def kv_cache_update(step: LayerStep) -> Tensor:
    cache, update, starts = step.operand(), step.operand(1), _indices(step.operand(2))
    ends = step.layer.get_input(0), step.layer.get_output(0)
    require(ends[0].is_network_input, "the cache must be an input of the network")
    require(ends[1].is_network_output, "the updated cache must be an output of the network")
    require_same_dtype(cache, update)
    batch, heads, length, width = cache.shape
    count, result = update.shape[2], cache.clone()
    require(update.shape == (batch, heads, count, width), "the update does not fit the cache")
    require(starts.shape == (batch,), "there must be one start for each sequence")
    for row, start in enumerate(starts.tolist()):
        require(0 <= start <= length - count, f"{count} positions from {start} leave the cache")
        result[row, :, start : start + count] = update[row]
    return result
