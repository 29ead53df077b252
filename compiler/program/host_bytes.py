"""Making room for a weight's bytes, and hashing them. Both take seconds for a large model."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch

ALIGNMENT = 64
"""As torch aligns its own tensors."""
PIECE_BYTES = 2 << 20


def new_bytes(count: int) -> torch.Tensor:
    """Unlike torch, NumPy asks Linux for huge pages, which are quicker to touch the first time."""
    room = numpy.empty(count + ALIGNMENT, numpy.uint8)
    start = -room.ctypes.data % ALIGNMENT
    return torch.from_numpy(room[start : start + count])


class Hasher:
    """The SHA-256 of the SHA-256 of each piece, so that threads can share the work."""

    def __init__(self) -> None:
        self._whole = hashlib.sha256()

    def add(self, content: memoryview) -> None:
        """All but the last content must be a whole number of pieces."""
        pieces = [content[at : at + PIECE_BYTES] for at in range(0, len(content), PIECE_BYTES)]
        if len(pieces) <= 1:
            self._whole.update(b"".join(map(_hashed, pieces)))
            return
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self._whole.update(b"".join(pool.map(_hashed, pieces)))

    def digest(self) -> str:
        return self._whole.hexdigest()


def digest_of_bytes(content: memoryview) -> str:
    hasher = Hasher()
    hasher.add(content)
    return hasher.digest()


def _hashed(piece: memoryview) -> bytes:
    return hashlib.sha256(piece).digest()
