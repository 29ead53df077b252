"""Weights that are mapped from the archive, and read or computed only when needed."""

from __future__ import annotations

import hashlib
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

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(raw_bytes(self.tensor())).hexdigest()


class WeightsMissing(InputError):
    """The model was exported on the meta device."""


class WeightStore:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    def weight(self, stored: Stored) -> Weight:
        shape = tuple(map(int, stored.value.shape))
        return Weight(getattr(torch, stored.value.dtype), shape, lambda: self._read(stored))

    def _read(self, stored: Stored) -> torch.Tensor:
        if stored.device == "meta":
            raise WeightsMissing(
                "The model was exported on the meta device, so it has no weights. It can be "
                "analysed, but building and running need an export with real weights."
            )
        if stored.pickled:
            raise InputError(
                f"The weight in {stored.member} is a pickle, which trtviz does not load."
            )
        dtype, shape = getattr(torch, stored.value.dtype), tuple(map(int, stored.value.shape))
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        strides = stored.value.strides or torch.empty(shape, device="meta").stride()
        try:
            flat = torch.frombuffer(self._bytes(stored.member), dtype=dtype)
            return flat.as_strided(shape, tuple(map(int, strides)), stored.offset)
        except (RuntimeError, ValueError) as error:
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


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")
