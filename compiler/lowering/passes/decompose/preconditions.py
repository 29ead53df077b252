"""What eager's kernels require of their arguments, and torch's decompositions leave out."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, ops

from compiler.program.ops import Arguments, base_name, named_arguments


def with_preconditions(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition, preceded by the asserts that make it fail where ``op`` does."""
    precondition = PRECONDITIONS.get(base_name(op))
    if precondition is None:
        return decomposition

    def checked(*args: Any, **kwargs: Any) -> Any:
        precondition(named_arguments(op, args, kwargs))
        return decomposition(*args, **kwargs)

    return checked


def _require_between(x: Tensor, low: Any, high: Any, message: str) -> None:
    ops.aten._assert_async.msg(((x >= low) & (x <= high)).all(), message)


def _probabilities(given: Arguments) -> None:
    for name in ("self", "target"):
        _require_between(given[name], 0, 1, "binary_cross_entropy takes values from 0 to 1")


def _quantiles(given: Arguments) -> None:
    if isinstance(given["q"], Tensor):
        _require_between(given["q"], 0, 1, "a quantile must be from 0 to 1")


def _pooled_positions(given: Arguments) -> None:
    last = math.prod(given["output_size"]) - 1
    _require_between(given["indices"], 0, last, "an index of max_unpool is out of range")


def _labels(given: Arguments) -> None:
    last = given["self"].shape[-1] - 1 if given["self"].dim() else 0
    _require_between(given["target"], -1, last, "a label of multilabel_margin_loss is out of range")


PRECONDITIONS: dict[str, Callable[[Arguments], None]] = {
    "binary_cross_entropy": _probabilities,
    "quantile": _quantiles,
    "nanquantile": _quantiles,
    "max_unpool2d": _pooled_positions,
    "max_unpool3d": _pooled_positions,
    "multilabel_margin_loss_forward": _labels,
}
