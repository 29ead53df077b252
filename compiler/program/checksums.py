"""Telling whether tensors have changed, without copying them from their GPU.

Their bytes are laid out as tables of 64-bit words, and each row and each column is summed. A change
goes unseen only if it cancels exactly in every row and every column that it touches. One sum alone
would miss a swap of two elements.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch

from compiler.program.live_tensors import bytes_of

WORD_BYTES = 8
ROW_WORDS = 1021
"""A prime, so that the columns are out of step with a tensor's own."""
TABLE_BYTES = 32 << 20
"""Smaller tensors are joined up to this size, since launching a kernel costs more than the copy."""


class Checksum:
    """Of plain tensors. Comparing two waits once for each GPU."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        contents = defaultdict(list)
        for tensor in tensors:
            if tensor.numel():
                contents[tensor.device].append(bytes_of(tensor))
        self._sums = {
            device: torch.cat([part for table in _tables(own) for part in _sums(table)])
            for device, own in contents.items()
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checksum) or self._sums.keys() != other._sums.keys():
            return False
        return all(torch.equal(sums, other._sums[device]) for device, sums in self._sums.items())


def sums_of(content: torch.Tensor) -> torch.Tensor:
    """The checksum of bytes that start at a whole word."""
    return torch.cat(_sums(content))


def _tables(contents: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    pile, size = [], 0
    for content in contents:
        if content.numel() >= TABLE_BYTES and content.storage_offset() % WORD_BYTES == 0:
            yield content
            continue
        pile.append(content)
        size += content.numel()
        if size >= TABLE_BYTES:
            yield torch.cat(pile)
            pile, size = [], 0
    if pile:
        yield torch.cat(pile)


def _sums(content: torch.Tensor) -> list[torch.Tensor]:
    """As bytes. What does not fill a row stands for itself."""
    rows, left = divmod(content.numel(), ROW_WORDS * WORD_BYTES)
    whole, rest = content.split([content.numel() - left, left])
    if not rows:
        return [rest]
    table = whole.view(torch.int64).view(rows, ROW_WORDS)
    return [table.sum(0).view(torch.uint8), table.sum(1).view(torch.uint8), rest]
