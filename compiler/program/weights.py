"""Weights that are read from the archive, or computed, only when needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch

from compiler.base.errors import InputError
from compiler.program.blocks import are_blocks
from compiler.program.host_bytes import digest_of_bytes, new_bytes
from compiler.program.overlap import Region
from compiler.program.quantized_ops import dequantize
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Stored
from compiler.pt2.memory_archive import MemoryArchive

SMALL = 4096
"""Elements up to which a weight is kept in memory once it has been read."""


class Weight:
    """A constant tensor whose dtype and shape are known before its content is."""

    def __init__(
        self, dtype: torch.dtype, shape: tuple[int, ...], read: Callable[[], torch.Tensor]
    ) -> None:
        self.dtype, self.shape, self._read = dtype, torch.Size(shape), read
        self._kept: torch.Tensor | None = None
        self._is_held = False

    @staticmethod
    def of(tensor: torch.Tensor) -> Weight:
        return Weight(tensor.dtype, tensor.shape, tensor.detach)

    @property
    def is_small(self) -> bool:
        return self.shape.numel() <= SMALL

    def tensor(self) -> torch.Tensor:
        """The content, on the CPU. Never write to it."""
        tensor = self._read() if self._kept is None else self._kept
        if self.is_small or self._is_held:
            self._kept = tensor
        return tensor

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Weight:
        """``function`` of this weight, put off until the result is read."""
        result = function(torch.empty(self.shape, dtype=self.dtype, device="meta"))
        return Weight(result.dtype, result.shape, lambda: function(self.tensor()))

    def edit(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Weight:
        """A ``map`` that keeps dtype and shape. It needs no meta kernel, which imports dynamo."""
        return Weight(self.dtype, self.shape, lambda: function(self.tensor()))

    @cached_property
    def digest(self) -> str:
        return digest_of_bytes(raw_bytes(self.tensor()))


class QuantizedWeight(Weight):
    """A weight that reads as ``(levels - zero_point) * scale``, and keeps those parts."""

    def __init__(
        self, dtype: torch.dtype, levels: Weight, scale: Weight, zero_point: Weight | None
    ) -> None:
        if not all(are_blocks(part.shape, levels.shape) for part in (scale, zero_point) if part):
            raise ValueError(f"scales of {list(scale.shape)} do not suit {list(levels.shape)}")
        super().__init__(dtype, levels.shape, self._dequantized)
        self.levels, self.scale, self.zero_point = levels, scale, zero_point

    def _dequantized(self) -> torch.Tensor:
        zero_point = self.zero_point.tensor() if self.zero_point else None
        return dequantize(self.levels.tensor(), self.scale.tensor(), zero_point, self.dtype)


@contextmanager
def reading_once(weights: Iterable[Weight]) -> Iterator[None]:
    """Within the block, each of these stays in memory once it has been read.

    Quantized ones do not, since they read as several times what an engine holds of them.
    """
    held = [w for w in weights if not (w.is_small or w._is_held or isinstance(w, QuantizedWeight))]
    for weight in held:
        weight._is_held = True
    try:
        yield
    finally:
        for weight in held:
            weight._is_held, weight._kept = False, None


class WeightsMissing(InputError):
    """A weight cannot be had: it is on the meta device, or damaged. Lowering goes on without."""


class WeightStore:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    def weight(self, stored: Stored) -> Weight:
        """The weight as raw bytes. For one that is ``stored.pickled``, see ``subclasses.py``."""
        dtype, region = getattr(torch, stored.value.dtype), stored_region(stored)
        is_held = stored.device != "meta" and 0 not in region.shape
        if is_held and region.end > self._size(stored):
            raise self._misshapen(stored)
        weight = Weight(dtype, region.shape, lambda: self._read(stored, dtype, region))
        is_in_order = region.strides == _contiguous_strides(region.shape)
        if is_in_order and (live := self._as_live_member(stored, region)):
            weight.digest = live.contents.digests[stored.member]
        return weight

    def _as_live_member(self, stored: Stored, region: Region) -> MemoryArchive | None:
        """The archive, if the weight is the whole of a member that is a live tensor."""
        archive = self.archive
        if not (isinstance(archive, MemoryArchive) and stored.member in archive.contents.digests):
            return None
        return archive if (region.start, region.end) == (0, self._size(stored)) else None

    def _size(self, stored: Stored) -> int:
        member = self.archive.member(stored.member)
        return member.file_size if member else 0

    def _read(self, stored: Stored, dtype: torch.dtype, region: Region) -> torch.Tensor:
        """Into memory of its own. A mapping would follow the file as it is written or cut short."""
        if 0 in region.shape:
            return torch.empty(region.shape, dtype=dtype)
        if stored.device == "meta":
            raise WeightsMissing(
                "The model was exported on the meta device, so it has no weights. It can be "
                "analysed, but building and running need an export with real weights."
            )
        if min(region.start, *region.shape, *region.strides, 0) < 0:
            raise self._misshapen(stored)
        try:
            return self._bytes(stored, region).view(dtype).as_strided(region.shape, region.strides)
        except InputError as error:
            raise WeightsMissing(str(error)) from error
        except (RuntimeError, ValueError, TypeError) as error:
            raise self._misshapen(stored) from error

    def _bytes(self, stored: Stored, region: Region) -> torch.Tensor:
        live = self._as_live_member(stored, region)
        copy = live.view(stored.member) if live else None
        if copy is not None and not copy.readonly:  # it is read-only if another process sent it
            return torch.frombuffer(copy, dtype=torch.uint8)
        content = new_bytes(region.end - region.start)
        if copy is None:
            self.archive.read_into(stored.member, region.start, content.numpy().data)
        else:
            content.numpy().data[:] = copy
        return content

    def _misshapen(self, stored: Stored) -> InputError:
        return self.archive.damaged(f"{stored.member} does not hold a {stored.value}")


def stored_region(stored: Stored) -> Region:
    """Where a weight lies in its member. Tied weights and slices share one."""
    itemsize, shape = (
        getattr(torch, stored.value.dtype).itemsize,
        tuple(map(int, stored.value.shape)),
    )
    strides = tuple(map(int, stored.value.strides or _contiguous_strides(shape)))
    return Region(stored.member, stored.offset * itemsize, shape, strides, itemsize)


def _contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")
