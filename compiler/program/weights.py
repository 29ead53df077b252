"""Weights that are read from the archive, or computed, only when needed."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from functools import cached_property

import torch

from compiler.base.errors import InputError
from compiler.program.blocks import are_blocks
from compiler.program.overlap import Region
from compiler.program.quantized_ops import dequantize
from compiler.pt2.archive import Archive
from compiler.pt2.exported import Stored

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
        return Weight(dtype, region.shape, lambda: self._read(stored, dtype, region))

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
        content = torch.empty(region.end - region.start, dtype=torch.uint8, device="cpu")
        try:
            self.archive.read_into(stored.member, region.start, content.numpy().data)
            return content.view(dtype).as_strided(region.shape, region.strides)
        except InputError as error:
            raise WeightsMissing(str(error)) from error
        except (RuntimeError, ValueError, TypeError) as error:
            raise self._misshapen(stored) from error

    def _misshapen(self, stored: Stored) -> InputError:
        return self.archive.damaged(f"{stored.member} does not hold a {stored.value}")


def stored_region(stored: Stored) -> Region:
    """Where a weight lies in its member. Tied weights and slices share one."""
    itemsize, shape = (
        getattr(torch, stored.value.dtype).itemsize,
        tuple(map(int, stored.value.shape)),
    )
    contiguous = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(map(int, stored.value.strides or contiguous))
    return Region(stored.member, stored.offset * itemsize, shape, strides, itemsize)


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")
