"""Random values in place of real ones, for a reproducer that may be sent to strangers.

All that a stand-in takes from the real tensor is a few figures, each rounded to a power of two or
as coarsely. So no element can be worked out from it, even by someone who knows the seed.
"""

import math

import torch

SHARE_STEPS = 8


def stand_in(tensor: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """A tensor of the same dtype and shape, and of about the same range."""
    if not tensor.numel():
        return torch.empty_like(tensor)
    if tensor.is_complex():
        return torch.complex(stand_in(tensor.real, random), stand_in(tensor.imag, random))
    flat = tensor.flatten()
    if tensor.dtype == torch.bool:
        made = _scattered(flat, random)
    elif tensor.is_floating_point():
        largest = torch.finfo(tensor.dtype).max
        made = _floats(flat.double(), largest, random)
    else:
        made = _integers(flat.long(), random)
    return made.to(tensor.dtype).reshape(tensor.shape)


def _scattered(mask: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """A mask with about the same share of True, in other places. A mixed one stays mixed."""
    size, count = len(mask), int(mask.sum())
    if 0 < count < size:
        share = round(count / size * SHARE_STEPS) / SHARE_STEPS
        count = min(max(round(share * size), 1), size - 1)
    return torch.randperm(size, generator=random) < count


def _integers(real: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """No further from zero than the real ones, so that an index stays within its table."""
    least, greatest = int(real.min()), int(real.max())
    low = -_power_below(-least) if least < 0 else min(least, 1)
    high = _power_below(greatest) if greatest > 0 else max(greatest, -1)
    made = torch.randint(low, high + 1, real.shape, generator=random)
    if least == 0 and bool((real[1:] >= real[:-1]).all()):  # offsets, which must rise from 0
        made = made.sort().values
        made[0] = 0
    return made


def _power_below(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _floats(real: torch.Tensor, largest: float, random: torch.Generator) -> torch.Tensor:
    made, finite = torch.zeros_like(real), real[real.isfinite()]
    if finite.any():
        # In units of a power of two, so that no figure overflows.
        unit = 2.0 ** (math.frexp(float(finite.abs().max()))[1] - 1)
        made = (_finite(finite / unit, len(real), random) * unit).clamp(-largest, largest)
    for special in (math.nan, math.inf, -math.inf):
        is_special = real.isnan() if math.isnan(special) else real == special
        if is_special.any():
            made[_scattered(is_special, random)] = special
    return made


def _finite(real: torch.Tensor, count: int, random: torch.Generator) -> torch.Tensor:
    """A bell within the real range, rounded outwards: a variance stays positive."""
    low, high = -_rounded_up(-float(real.min())), _rounded_up(float(real.max()))
    if low == high:  # every element is the same power of two
        low, high = sorted((low, low / 2))
    spread = 2.0 ** round(math.log2(float(real.std(correction=0)) or high - low))
    centre = round(float(real.mean()) / spread) * spread
    made = torch.empty(count, dtype=torch.float64)
    centre = min(max(centre, low), high)
    torch.nn.init.trunc_normal_(made, centre, spread, low, high, generator=random)
    # An overflow often hangs on one outlier, which a bell would not reach.
    extreme = max(low, high, key=abs)
    place = torch.randint(count, (), generator=random)
    made[place] = extreme * (0.97 + 0.02 * float(torch.rand((), generator=random)))
    return made


def _rounded_up(number: float) -> float:
    """The nearest power of two, of the same sign, that is not less."""
    if number == 0:
        return 0.0
    exponent = math.log2(abs(number))
    return 2.0 ** math.ceil(exponent) if number > 0 else -(2.0 ** math.floor(exponent))
