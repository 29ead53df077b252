"""The size of the values that each element belongs with.

A tensor may hold values of very different sizes: logits beside a mask's fill, or a column of scores
beside columns of pixels. A tolerance that suits the large ones would pass anything in the small.
Yet a sum that happens to cancel is small too, and has the error of its large terms. So values get a
scale of their own only if there are more of them than chance would give.
"""

import math
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

import torch

OUTLIER_FACTOR = 20
SAMPLE = 100_000
SMALLEST_SCALE = 2**-8
"""Below it fp16 underflows, and a GPU's fast functions have errors that no longer shrink."""
NOISE_FACTOR = 6
SLICE_OCTAVES = 3
"""How far below the largest slice another must be, to have its own scale."""
GAP_OCTAVES = 2
"""How wide a stretch with no values must be, to part small values from large ones."""
FILL_OCTAVES = 6
"""A constant this far above everything else is a fill, however few the other values are."""
SATURATION = 1.0
"""Sigmoids bunch their results at both ends, and the small ones are no more exact for that."""
SLICE_EVIDENCE, GAP_EVIDENCE = 24, 16
"""By chance, ``n`` values lie ``k`` octaves below the rest once in ``2 ** (n * k)`` times."""
CROWDING = 32
"""How many times more values than an even spread would have must lie below a gap."""
MANTISSA_BITS, LEAST_EXPONENT = 23, -126
"""Of fp32."""


class _Groups(NamedTuple):
    """Groups of small values. Both tensors broadcast to the shape of the whole."""

    members: torch.Tensor
    scales: torch.Tensor


def magnitude(tensor: torch.Tensor) -> float:
    """The largest finite value, unless that dwarfs the rest, as a mask's -1e38 does."""
    flat = tensor.reshape(-1)
    sizes = flat[:: flat.numel() // SAMPLE | 1].double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    ordinary = sizes[sizes < 1e30] if (sizes < 1e30).any() else sizes
    if not ordinary.numel():
        return 0.0
    return min(float(ordinary.max()), OUTLIER_FACTOR * float(ordinary.median()))


def absolute_tolerances(
    expected: torch.Tensor, share: float, rounded: torch.Tensor | None = None
) -> torch.Tensor:
    """For each element, ``share`` of its group's scale, and never more than of the whole tensor's.

    ``rounded`` is what rounding alone makes of ``expected``. A group that is small because large
    terms cancel has their noise, and is allowed a few times what rounding does to it.
    """
    whole = magnitude(expected)
    allowed = torch.tensor(share * whole, dtype=torch.float64)
    if whole <= SMALLEST_SCALE:
        return allowed.expand(expected.shape)
    values = _finite(expected)
    noise = None if rounded is None else _finite(rounded.float() - values).abs()
    if noise is not None:  # a larger change is a jump, as when rounding tips an element of a mask
        noise = noise.where(noise <= share * whole, 0)
    for members, scales in _quiet_groups(values):
        floored = scales.clamp(min=SMALLEST_SCALE)
        # One group has too few independent values to measure noise by, so all are taken together.
        noisy_share = 0.0 if noise is None else float((noise * members / floored).max())
        own = max(share, NOISE_FACTOR * noisy_share) * floored.double()
        allowed = torch.where(members, allowed.minimum(own), allowed)
    return allowed.expand(expected.shape)


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float().nan_to_num(0, 0, 0)


def _quiet_groups(values: torch.Tensor) -> Iterator[_Groups]:
    sizes = values.abs()
    if _is_mask(values):
        yield _Groups(sizes == 0, torch.tensor(1.0))
        return
    yield from _quiet_slices(values, torch.tensor(True))
    for ceiling in _gaps(sizes):
        members = sizes < ceiling
        yield _Groups(members, torch.tensor(magnitude(sizes[members & (sizes > 0)])))
        yield from _quiet_slices(values * members, members)


def _is_mask(values: torch.Tensor) -> bool:
    """Whether it holds one value over and over, and else only zeros."""
    fill = max(values.aminmax(), key=abs)
    return bool(1 < (values == fill).count_nonzero() == values.count_nonzero())


def _quiet_slices(values: torch.Tensor, members: torch.Tensor) -> Iterator[_Groups]:
    """Rows, columns and channels. One that is only nearer to zero varies as much as the others."""
    for axes in _slicings(values.shape):
        lows, highs = values.amin(axes, keepdim=True), values.amax(axes, keepdim=True)
        peaks, spreads = highs.maximum(-lows), highs - lows
        octaves = torch.minimum(peaks.max() / peaks, spreads.max() / spreads).log2()
        least = SLICE_OCTAVES + math.log2(peaks.numel()) / 8  # of very many, some are low by chance
        if (is_quiet := octaves >= least).any():
            counts = values.count_nonzero(axes).reshape(peaks.shape)
            is_quiet &= (counts > 1) & (counts * octaves >= SLICE_EVIDENCE)
            yield _Groups(members & is_quiet, peaks)


def _slicings(shape: torch.Size) -> list[tuple[int, ...]]:
    """The axes that a slice spans: all but one, as a channel does, or the last few, as a row."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    all_but_one = [tuple(other for other in axes if other != axis) for axis in axes]
    last_few = [tuple(axes[start:]) for start in range(2, len(axes))]
    return [spanned for spanned in (*all_but_one, *last_few) if spanned]


def _gaps(sizes: torch.Tensor) -> Iterator[float]:
    """The upper end of each stretch that parts small values from large ones."""
    exponents = sizes.reshape(-1).view(torch.int32) >> MANTISSA_BITS
    counts, empty_octaves = torch.bincount(exponents).tolist()[1:], 0  # the first are the zeros
    occupied = dropwhile(lambda pair: not pair[1], enumerate(counts, LEAST_EXPONENT))
    for exponent, count in occupied:
        start = 2.0**exponent
        is_gap = count and empty_octaves >= GAP_OCTAVES and start > SATURATION
        if is_gap and _is_beyond_chance(sizes, start, empty_octaves):
            yield start
        empty_octaves = 0 if count else empty_octaves + 1


def _is_beyond_chance(sizes: torch.Tensor, start: float, octaves: int) -> bool:
    small, large = sizes[(sizes > 0) & (sizes < start)], sizes[sizes >= start]
    if large.numel() > 1 and large.min() == large.max() and octaves >= FILL_OCTAVES:
        return True
    # A batch of like rows repeats each chance value, so values that are nearly equal count once.
    kinds = (small[:SAMPLE].view(torch.int32) >> (MANTISSA_BITS - 2)).unique().numel()
    typical = float(large.median())
    are_bunched = typical < start * 2**GAP_OCTAVES
    is_crowded = small.numel() / sizes.numel() >= CROWDING * float(small.max()) / typical
    return kinds * octaves >= GAP_EVIDENCE and (are_bunched or is_crowded)
