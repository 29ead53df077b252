"""Scales that each serve a block of a tensor.

A scale has its tensor's rank, and each of its sizes divides the tensor's. A size of 1 serves the
whole axis. So one form covers a scale per tensor, per channel, per token and per group.
"""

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
