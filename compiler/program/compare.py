"""Comparing one value with eager PyTorch's."""

import math
from typing import Any, NamedTuple

import torch

from compiler.program.fakes import value_of
from compiler.protocol.results import Comparison

OUTLIER_FACTOR = 20
SAMPLE = 100_000
CHUNK = 1 << 22


class Tolerance(NamedTuple):
    """How far an element may be off: ``atol + rtol * |expected|``."""

    rtol: float
    share: float = 0.0
    """Unless ``atol`` is given, it is this share of the size of the expected values."""
    atol: float | None = None


TOLERANCES = {
    "float32": Tolerance(5e-4, 2e-4),
    "tf32": Tolerance(2e-3, 4e-3),  # what TensorRT-RTX computes fp32 products in
    "float16": Tolerance(1e-2, 1.5e-2),
    "bfloat16": Tolerance(4e-2, 6e-2),
}


def compare(name: str, expected: Any, actual: Any, tolerance: Tolerance) -> Comparison:
    """Integers and bools must be equal. So must shapes, dtypes, and where NaN and inf are."""
    wanted, got = value_of(expected), value_of(actual)
    if wanted.type != got.type:
        return Comparison(
            name, False, math.inf, problem=f"it is {got or None}, not {wanted or None}"
        )
    if wanted.kind == "none":
        same = expected == actual
        return Comparison(name, same, problem="" if same else f"it is {actual!r}, not {expected!r}")
    expected, actual = (torch.as_tensor(value).detach().cpu() for value in (expected, actual))
    if not expected.numel():
        return Comparison(name, True)
    if expected.is_complex():
        expected, actual = (torch.view_as_real(x.resolve_conj()) for x in (expected, actual))
    exact = not expected.is_floating_point()
    atol = tolerance.share * magnitude(expected) if tolerance.atol is None else tolerance.atol
    return _elementwise(name, expected, actual, *((0.0, 0.0) if exact else (atol, tolerance.rtol)))


def magnitude(tensor: torch.Tensor) -> float:
    """The largest finite value, unless that dwarfs the rest, as a mask's -1e38 does."""
    flat = tensor.reshape(-1)
    sizes = flat[:: flat.numel() // SAMPLE | 1].double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    ordinary = sizes[sizes < 1e30] if (sizes < 1e30).any() else sizes
    if not ordinary.numel():
        return 0.0
    return min(float(ordinary.max()), OUTLIER_FACTOR * float(ordinary.median()))


def _elementwise(
    name: str, expected: torch.Tensor, actual: torch.Tensor, atol: float, rtol: float
) -> Comparison:
    wanted, got = expected.reshape(-1), actual.reshape(-1)
    largest, mismatches, worst = 0.0, 0, (-math.inf, 0)
    for start in range(0, wanted.numel(), CHUNK):
        part = wanted[start : start + CHUNK]
        error = _errors(part, got[start : start + CHUNK])
        allowed = atol + rtol * part.double().nan_to_num(0, 0, 0).abs()
        excess = (
            error / allowed if atol else torch.where(error > 0, error / allowed.clamp(min=1e-30), 0)
        )
        largest, mismatches = (
            max(largest, float(error.max())),
            mismatches + int((error > allowed).sum()),
        )
        worst = max(worst, (float(excess.max()), start + int(excess.argmax())))
    index = worst[1]
    place = tuple(int(axis) for axis in torch.unravel_index(torch.tensor(index), expected.shape))
    problem = "NaN or inf in other places than eager has them" if math.isinf(largest) else ""
    return Comparison(
        name,
        passed=not mismatches,
        max_abs_error=largest,
        worst_index=place,
        expected=float(wanted[index]),
        actual=float(got[index]),
        atol=atol,
        rtol=rtol,
        mismatches=mismatches,
        elements=wanted.numel(),
        problem=problem,
    )


def _errors(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    wanted, got = expected.double(), actual.double()
    if not expected.is_floating_point():  # beyond 2**53 a difference can vanish in float64
        return torch.where(expected == actual, 0, (wanted - got).abs().clamp(min=1))
    same = (wanted == got) | (wanted.isnan() & got.isnan())
    return torch.where(same, 0, (wanted - got).abs().nan_to_num(math.inf, math.inf))
