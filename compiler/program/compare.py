"""Comparing one value with eager PyTorch's."""

import math
from typing import Any, NamedTuple

import numpy
import torch

from compiler.program.fakes import value_of
from compiler.program.scales import absolute_tolerances
from compiler.program.scales import magnitude as magnitude
from compiler.protocol.results import Comparison

CHUNK = 1 << 22


class Tolerance(NamedTuple):
    """How far an element may be off: ``atol + rtol * |expected|``."""

    rtol: float
    share: float = 0.0
    """Unless ``atol`` is given, it is this share of the size of the values that it is among."""
    atol: float | None = None


TOLERANCES = {
    "float32": Tolerance(5e-4, 2e-4),
    "tf32": Tolerance(2e-3, 4e-3),  # what TensorRT-RTX computes fp32 products in
    "float16": Tolerance(1e-2, 1.5e-2),
    "bfloat16": Tolerance(4e-2, 6e-2),
}
EXACT = Tolerance(0.0, atol=0.0)


def compare(
    name: str, expected: Any, actual: Any, tolerance: Tolerance, rounded: Any = None
) -> Comparison:
    """Integers and bools must be equal. So must shapes, dtypes, and where NaN and inf are.

    ``rounded`` is what rounding alone makes of ``expected``; see ``absolute_tolerances``.
    """
    wanted, got = value_of(expected), value_of(actual)
    if wanted.type != got.type:
        return Comparison(
            name, False, math.inf, problem=f"it is {got or None}, not {wanted or None}"
        )
    if wanted.kind == "none":
        same = expected == actual
        return Comparison(name, same, problem="" if same else f"it is {actual!r}, not {expected!r}")
    expected, actual = _as_real(expected), _as_real(actual)
    if not expected.numel():
        return Comparison(name, True)
    if not expected.is_floating_point():
        tolerance = EXACT
    has_noise = isinstance(rounded, torch.Tensor) and value_of(rounded).shape == wanted.shape
    noisy = _as_real(rounded) if has_noise else None
    return _elementwise(name, expected, actual, _atols(expected, tolerance, noisy), tolerance.rtol)


def passes_at_one_scale(expected: Any, actual: Any, tolerance: Tolerance) -> bool:
    """Whether it would pass if small values had the tolerance of the large ones beside them."""
    if tolerance.atol is None and isinstance(expected, torch.Tensor):
        tolerance = tolerance._replace(atol=tolerance.share * magnitude(_as_real(expected)))
    return compare("", expected, actual, tolerance).passed


def within_tolerance(
    expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance
) -> torch.Tensor:
    """Whether each element of a floating-point tensor is close enough, whatever its dtype."""
    return _errors(expected, actual) <= allowed_errors(expected, tolerance)


def allowed_errors(expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """How far each element of a floating-point tensor may be off."""
    return _allowed(expected, _atols(expected, tolerance, None), tolerance.rtol)


def _as_real(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value).detach().cpu()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _atols(
    expected: torch.Tensor, tolerance: Tolerance, rounded: torch.Tensor | None
) -> torch.Tensor:
    if tolerance.atol is None:
        return absolute_tolerances(expected, tolerance.share, rounded)
    return torch.tensor(tolerance.atol, dtype=torch.float64).expand(expected.shape)


def _allowed(expected: torch.Tensor, atols: torch.Tensor, rtol: float) -> torch.Tensor:
    return atols + rtol * expected.double().nan_to_num(0, 0, 0).abs()


def _elementwise(
    name: str, expected: torch.Tensor, actual: torch.Tensor, atols: torch.Tensor, rtol: float
) -> Comparison:
    wanted, got, atols = expected.reshape(-1), actual.reshape(-1), atols.reshape(-1)
    largest, mismatches, worst = 0.0, 0, (-math.inf, 0)
    for start in range(0, wanted.numel(), CHUNK):
        part = slice(start, start + CHUNK)
        error = _errors(wanted[part], got[part])
        allowed = _allowed(wanted[part], atols[part], rtol)
        excess = error / torch.where(allowed > 0, allowed, 1e-30)
        largest, mismatches = (
            max(largest, float(error.max())),
            mismatches + int((error > allowed).sum()),
        )
        worst = max(worst, (float(excess.max()), start + int(excess.argmax())))
    index = worst[1]
    place = tuple(map(int, numpy.unravel_index(index, expected.shape)))  # torch's imports dynamo
    problem = "NaN or inf in other places than eager has them" if math.isinf(largest) else ""
    return Comparison(
        name,
        passed=not mismatches,
        max_abs_error=largest,
        worst_index=place,
        expected=float(wanted[index]),
        actual=float(got[index]),
        atol=float(atols[index]),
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
