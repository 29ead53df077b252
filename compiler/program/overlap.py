"""Whether tensors have bytes in common. Lowering assumes that written ones have none."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
import torch

MAX_WORK = 100_000
"""Steps of numpy's exact search, after which two regions are taken to overlap."""


class Region(NamedTuple):
    """The bytes that a strided tensor's elements take. Strides count elements."""

    memory: Hashable
    """What ``start`` is an address in, such as a device."""
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Region:
        layout = tensor.shape, tensor.stride(), tensor.element_size()
        return Region(tensor.device, tensor.data_ptr(), *layout)

    @property
    def end(self) -> int:
        if 0 in self.shape:
            return self.start
        steps = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return self.start + (steps + 1) * self.itemsize

    def overlaps(self, other: Region) -> bool:
        """Exact, so slices that interleave, such as two columns of a matrix, do not."""
        if self.memory != other.memory or max(self.start, other.start) >= min(self.end, other.end):
            return False
        try:
            return bool(numpy.shares_memory(self._array(), other._array(), MAX_WORK))  # type: ignore[arg-type]
        except numpy.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        """Whether an axis steps within what the smaller steps span, as after ``expand``."""
        spanned = 1
        for stride, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and stride < spanned:
                return 0 not in self.shape
            spanned += (size - 1) * stride
        return False

    def _array(self) -> Any:
        """An array of this layout, never to be read. numpy would take address 0 for no data."""
        interface = {
            "version": 3,
            "data": (self.start + 1, True),
            "typestr": f"|V{self.itemsize}",
            "shape": tuple(self.shape),
            "strides": tuple(stride * self.itemsize for stride in self.strides),
        }
        return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def first_overlap(regions: Mapping[str, Region], written: Collection[str]) -> str:
    """A clause that names a written region and what it overlaps; empty if there is none."""
    return _first_overlap(tuple(regions.items()), tuple(written))


@lru_cache(maxsize=64)  # a model is called on the same caches over and over
def _first_overlap(regions: tuple[tuple[str, Region], ...], written: tuple[str, ...]) -> str:
    reaching: list[tuple[str, Region, int]] = []
    for name, region in sorted(regions, key=lambda pair: pair[1].start):
        if name in written and region.overlaps_itself():
            return f"{name}, whose elements share memory with each other"
        reaching = [earlier for earlier in reaching if earlier[2] > region.start]
        for other, its_region, _ in reaching:
            if (name in written or other in written) and region.overlaps(its_region):
                target, partner = (name, other) if name in written else (other, name)
                return f"{target}, which shares memory with {partner}"
        reaching.append((name, region, region.end))
    return ""
