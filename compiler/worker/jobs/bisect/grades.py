"""How near a trial's outputs come to their limits, as a number and in a few words."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from compiler.program.compare import Tolerance, allowed_errors
from compiler.protocol.results import Comparison

LOUDEST = 1e6
"""What NaN or inf counts as in a measure of noise."""


def strain(output: Comparison) -> float:
    """The share of its limit that an output's error takes: over 1 if it fails."""
    name, limit = _metric_of(output)
    if not math.isfinite(output.max_abs_error):
        return 0.0 if output.passed else math.inf
    if not name:
        allowed = output.atol + output.rtol * abs(output.expected)
        return _ratio(abs(output.actual - output.expected) if output.max_abs_error else 0, allowed)
    if name == "atol" and limit is not None:
        return _ratio(output.max_abs_error, limit)
    if name in ("cosine", "top1") and limit is not None and output.score is not None:
        return _ratio(1 - output.score, 1 - limit)
    return 0.0 if output.passed else math.inf


def grade(output: Comparison, is_sole: bool) -> str:
    """Why an output passes or fails, briefly enough for a row of a table."""
    return _measure(output) if is_sole else f"{output.label} {_measure(output)}"


def noise(pairs: Iterable[tuple[Any, Any]], tolerance: Tolerance) -> float:
    """The mean square error of expected and actual values, in units of the tolerance.

    Unlike the largest error, it adds up over the independent roundings of a model's parts.
    """
    total = 0.0
    for pair in pairs:
        expected, actual = (torch.as_tensor(value).cpu() for value in pair)
        errors = (expected != actual).double()
        if expected.is_floating_point():
            allowed = allowed_errors(expected, tolerance)
            gaps = (expected.double() - actual.double()).abs() / allowed.where(allowed > 0, 1)
            errors = gaps.where(expected.isfinite(), 0).nan_to_num(LOUDEST, LOUDEST)
        total += float(errors.square().mean())
    return total


def _measure(output: Comparison) -> str:
    name, limit = _metric_of(output)
    if not (output.passed or math.isfinite(output.max_abs_error)):
        return "NaN or inf" if output.elements else "of another type"
    if output.score is not None and limit is not None:
        return f"{name} {_beside(output.score, limit)} {'≥' if output.passed else '<'} {limit:g}"
    if name == "atol" and limit is not None:
        sign = "≤" if output.passed else ">"
        return f"error {_beside(output.max_abs_error, limit)} {sign} {limit:g}"
    if name:
        return f"{name} {'holds' if output.passed else 'fails'}"
    if not output.max_abs_error:
        return "equal"
    if math.isinf(share := strain(output)):
        return f"{output.mismatches:,} of {output.elements:,} differ"
    return f"{_beside(share, 1)}× tolerance"


def _beside(figure: float, limit: float) -> str:
    """With enough digits to show on which side of the limit it lies."""
    if 100 <= figure < LOUDEST and figure >= 2 * limit:
        return f"{figure:,.0f}"
    texts = (f"{figure:.{digits}g}" for digits in range(2, 17))
    near = abs(figure - limit) / 2
    return next((text for text in texts if abs(float(text) - figure) <= near), repr(figure))


def _metric_of(output: Comparison) -> tuple[str, float | None]:
    name, _, limit = output.metric.partition(":")
    return name, float(limit) if limit else None


def _ratio(error: float, allowed: float) -> float:
    if allowed > 0:
        return error / allowed
    return math.inf if error > 0 else 0.0
