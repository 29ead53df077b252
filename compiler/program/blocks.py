"""Scales that each serve a block of a tensor.

A scale has its tensor's rank, and each of its sizes divides the tensor's. A size of 1 serves the
whole axis. So one form covers a scale per tensor, per channel, per token and per group.
"""

import math
from collections.abc import Sequence

import torch


def spread(scale: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """The scale, repeated until it broadcasts to ``shape``."""
    for axis, (count, size) in enumerate(zip(scale.shape, shape)):
        if count != 1 and count != size:
            scale = scale.repeat_interleave(size // count, axis)
    return scale


def are_blocks(counts: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a scale of the shape ``counts`` suits a tensor of ``shape``."""
    divides = all(count and size % count == 0 for count, size in zip(counts, shape))
    return divides and len(counts) == len(shape)


def reshaped_counts(
    counts: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> list[int] | None:
    """The shape that a scale takes when its tensor is reshaped. None if the blocks break up."""
    run = math.prod(before) // math.prod(counts)
    return _counts_of_runs(run, after) if _counts_of_runs(run, before) == list(counts) else None


def _counts_of_runs(run: int, shape: Sequence[int]) -> list[int] | None:
    """The shape of a scale that serves ``run`` consecutive elements at a time."""
    counts: list[int] = []
    for size in reversed(shape):
        served = min(run, size)
        if run % served or size % served:
            return None
        counts.insert(0, size // served)
        run //= served
    return counts
