"""What a tensor of the caller's held at one moment, and copies that are known to hold the same.

Only copies are hashed and summed, never the tensor. So a write during a copy is seen too.
"""

from collections.abc import Iterable

import torch

from compiler.program.checksums import sums_of
from compiler.program.host_bytes import PIECE_BYTES, Hasher, new_bytes
from compiler.program.live_tensors import bytes_of, layout_of, span_bytes

SLAB_BYTES = 32 * PIECE_BYTES
"""How much is copied at a time."""


class LiveContent:
    """Of a plain tensor. It is hashed once, and each later copy is held against its checksums."""

    def __init__(self, tensor: torch.Tensor, room: torch.Tensor) -> None:
        """``room`` is scratch memory for one slab."""
        self._tensor, self.layout, self.size = tensor, layout_of(tensor), span_bytes(tensor)
        hasher, self._sums = Hasher(), []
        for slab in self._slabs():
            copy = room[: len(slab)].copy_(slab)
            hasher.add(copy.numpy().data)
            self._sums.append(sums_of(copy))
        self.digest = hasher.digest()

    def copy(self) -> memoryview | None:
        """The bytes in new memory, or None if they are no longer those that were hashed."""
        if layout_of(self._tensor) != self.layout:
            return None
        content = new_bytes(self.size)
        if not self._tensor.is_cpu:
            content.zero_()  # all cores touch the new pages, where a GPU's driver would use one
        for slab, copy, sums in zip(self._slabs(), content.split(SLAB_BYTES), self._sums):
            if not torch.equal(sums_of(copy.copy_(slab)), sums):
                return None
        return content.numpy().data

    def _slabs(self) -> Iterable[torch.Tensor]:
        return bytes_of(self._tensor).split(SLAB_BYTES) if self._tensor.numel() else ()


def contents_of(tensors: Iterable[torch.Tensor]) -> dict[int, LiveContent]:
    """By each tensor's ``id``, so that tied weights are read once."""
    room, distinct = new_bytes(SLAB_BYTES), {id(tensor): tensor for tensor in tensors}
    return {key: LiveContent(tensor, room) for key, tensor in distinct.items()}
