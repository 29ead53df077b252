"""The check, before each call, that a graph's weights are those of the call before."""

import weakref
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import torch

from compiler.program.checksums import Checksum
from compiler.program.live_tensors import as_plain, inner_tensors
from compiler.program.private_versions import version_of

WATCHES = CONTENTS, VERSIONS = "contents", "versions"


class Stamp(NamedTuple):
    """What some weights were at one moment. It keeps none of them alive."""

    versions: list[tuple[Hashable, int]]
    """Where each one lies, and how many writes torch has counted."""
    checksum: Checksum | None
    """None if their contents were not read."""

    def matches(self, earlier: "Stamp") -> bool:
        if self.checksum is None:
            return self.versions == earlier.versions
        return self.checksum == earlier.checksum

    def after(self, earlier: "Stamp") -> "Stamp":
        """The stamp to keep, for weights that have not changed since ``earlier``."""
        return Stamp(self.versions, self.checksum or earlier.checksum)


def stamp_of(weights: Iterable[torch.Tensor], watch: str) -> Stamp:
    tensors = [tensor for weight in weights for tensor in inner_tensors(weight)]
    versions = [(_place(tensor), version_of(tensor)) for tensor in tensors]
    # Nothing may wait for the GPU while the caller captures a CUDA graph.
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    if watch == VERSIONS or is_capturing:
        return Stamp(versions, None)
    return Stamp(versions, Checksum(map(as_plain, tensors)))


def _place(tensor: torch.Tensor) -> Hashable:
    """Not its address, which a new tensor may be given again."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return weakref.ref(tensor.untyped_storage()), tensor.storage_offset()
