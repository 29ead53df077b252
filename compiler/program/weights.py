"""Weights that are mapped from the archive, and read or computed only when needed."""

from __future__ import annotations

import hashlib
import math
import mmap
from collections.abc import Callable
from functools import cached_property

import torch

from compiler.errors import InputError
from compiler.graph.archive import Archive
from compiler.graph.exported import Stored

SMALL = 4096
"""Elements up to which a weight is kept in memory once it has been read."""


class Weight:
    """A constant tensor whose dtype and shape are known before its content is."""

    def __init__(
        self, dtype: torch.dtype, shape: tuple[int, ...], read: Callable[[], torch.Tensor]
    ) -> None:
        self.dtype, self.shape, self._read = dtype, torch.Size(shape), read
        self._kept: torch.Tensor | None = None

    @staticmethod
    def of(tensor: torch.Tensor) -> Weight:
        return Weight(tensor.dtype, tensor.shape, tensor.detach)

    @property
    def is_small(self) -> bool:
        return self.shape.numel() <= SMALL

    def tensor(self) -> torch.Tensor:
        """The content, on the CPU. Never write to it."""
        tensor = self._read() if self._kept is None else self._kept
        if self.is_small:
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
        return hashlib.sha256(raw_bytes(self.tensor())).hexdigest()


class WeightsMissing(InputError):
    """The model was exported on the meta device."""


class WeightStore:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    def weight(self, stored: Stored) -> Weight:
        """The weight as raw bytes. For one that is ``stored.pickled``, see ``pickles.py``."""
        dtype, shape = getattr(torch, stored.value.dtype), tuple(map(int, stored.value.shape))
        if stored.device != "meta" and _bytes_spanned(stored, dtype, shape) > self._size(stored):
            raise self.archive.damaged(f"{stored.member} does not hold a {stored.value}")
        return Weight(dtype, shape, lambda: self._read(stored, dtype, shape))

    def _size(self, stored: Stored) -> int:
        member = self.archive.member(stored.member)
        return member.file_size if member else 0

    def _read(self, stored: Stored, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        if stored.device == "meta":
            raise WeightsMissing(
                "The model was exported on the meta device, so it has no weights. It can be "
                "analysed, but building and running need an export with real weights."
            )
        if not self.archive.is_intact():
            raise self.archive.changed()
        count = _bytes_spanned(stored, dtype, shape) // dtype.itemsize
        try:
            flat = torch.frombuffer(self._bytes(stored.member), dtype=dtype, count=count)
            return flat.as_strided(shape, _strides(stored, shape), stored.offset)
        except (RuntimeError, ValueError, TypeError) as error:
            raise self.archive.damaged(f"{stored.member} does not hold a {stored.value}") from error

    def _bytes(self, member: str) -> memoryview:
        """Each weight has its own mapping, so that its pages leave with the tensor."""
        extent = self.archive.extent(member)
        if extent is None or extent[0] % 16 or extent[1] <= mmap.PAGESIZE * 16:
            return memoryview(bytearray(self.archive.read(member)))
        offset, size = extent
        slack = offset % mmap.ALLOCATIONGRANULARITY
        fileno = self.archive.fileno()
        pages = mmap.mmap(fileno, size + slack, access=mmap.ACCESS_COPY, offset=offset - slack)
        return memoryview(pages)[slack:]


def _strides(stored: Stored, shape: tuple[int, ...]) -> tuple[int, ...]:
    contiguous = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(map(int, stored.value.strides or contiguous))


def _bytes_spanned(stored: Stored, dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    """How far into its member a weight reaches. Tied weights and slices share one."""
    steps = ((size - 1) * stride for size, stride in zip(shape, _strides(stored, shape)))
    return 0 if 0 in shape else (stored.offset + sum(steps) + 1) * dtype.itemsize


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")
