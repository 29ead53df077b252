"""Keeping the GPU busy, for which torch has no public way that leaves its caches alone."""

import torch

CYCLES_PER_MILLISECOND = 3_000_000
"""No GPU's clock is faster."""


def hold_gpu(milliseconds: float) -> None:
    """What is enqueued on the current stream after this starts no sooner than that."""
    torch.cuda._sleep(int(milliseconds * CYCLES_PER_MILLISECOND))
