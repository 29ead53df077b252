"""The error that tipped levels cause, for when an engine's own levels cannot be seen.

To show its levels, a model is compiled again. On a GPU that build fuses otherwise, so it rounds
otherwise, and other levels tip. It still tells how large the error from fair tipping is.
"""

from typing import Any

import torch

from compiler.program.compare import Tolerance, compare

TYPICAL_FACTOR, LARGEST_FACTOR = 1.5, 2.5
"""How far one run's errors may exceed another's. The largest error varies more."""


def is_tipping_noise(
    expected: Any, actual: Any, followed: Any, revealed: Any, tolerance: Tolerance
) -> bool:
    """Whether the second build is right, and the first is about as far from eager as it is.

    ``revealed`` is the second build's output, and ``followed`` is eager's with that build's levels.
    """
    outputs = (expected, actual, followed, revealed)
    if not all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in outputs):
        return False
    if actual.shape != expected.shape or not compare("", followed, revealed, tolerance).passed:
        return False
    own, fair = (_errors(expected, other) for other in (actual, revealed))
    is_typical = own.norm() <= TYPICAL_FACTOR * fair.norm()
    return bool(is_typical and own.max() <= LARGEST_FACTOR * fair.max())


def _errors(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    wanted, got = expected.cpu().double(), actual.cpu().double()
    return torch.where(wanted == got, 0, (wanted - got).abs())
