"""Ops whose result jumps when an operand moves a little, and whether a jump was a fair one.

A choice of the compiled model is fair if it is right for the operands that the compiled model had,
and those are within tolerance of eager's wherever the two chose differently.
"""

from collections.abc import Mapping
from typing import Any

import torch

from compiler.graph.snapshot import short_op

RANKINGS = frozenset(
    {"topk", "sort", "argsort", "argmax", "argmin", "max", "min", "kthvalue", "median", "nanmedian"}
)
"""They give positions along an axis, any of which is right among equal values."""
POOLINGS = {
    **{f"max_pool{rank}d_with_indices": rank for rank in (1, 2, 3)},
    **{f"adaptive_max_pool{rank}d": rank for rank in (1, 2, 3)},
}
"""They give positions within this many last axes."""
THRESHOLDS = frozenset(
    {"gt", "ge", "lt", "le", "eq", "ne", "sign", "sgn"}
    | {"greater", "greater_equal", "less", "less_equal", "not_equal"}
)
ROUNDINGS = frozenset({"floor", "ceil", "round", "trunc", "fix"})
QUOTIENTS = frozenset({"floor_divide", "div"})
"""``div`` rounds only if it has a ``rounding_mode``."""
CASTS = frozenset({"to", "_to_copy", "type_as"})
"""They round if they give integers."""


def base_op(op: str) -> str:
    """``aten.floor_.default`` as ``floor``."""
    return short_op(op).removesuffix("_")


class Positions:
    """Reads the values that the indices of a ranking or a pooling point at."""

    def __init__(self, op: str, arguments: Mapping[str, Any]) -> None:
        self._op = op
        self._axis: Any = arguments.get("dim")
        """None if the op ranks all the elements."""
        self._is_sorted = arguments.get("sorted", True)
        self._has_one_answer = op in POOLINGS or bool(arguments.get("stable"))

    def pick(self, scores: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        if self._op in POOLINGS:
            start = -POOLINGS[self._op]
            return scores.flatten(start).gather(-1, indices.flatten(start)).view_as(indices)
        if self._axis is None:
            return scores.take(indices)
        spread = indices if indices.dim() == scores.dim() else indices.unsqueeze(self._axis)
        return scores.gather(self._axis, spread).view_as(indices)

    def are_right(self, scores: torch.Tensor, given: torch.Tensor, right: torch.Tensor) -> bool:
        """Whether ``given`` differs from ``right`` only in the order among equal scores."""
        if given.shape != right.shape or self._has_one_answer:
            return torch.equal(given, right)
        count = scores.numel() if self._axis is None else scores.size(self._axis)
        if ((given < 0) | (given >= count)).any() or self._has_repeats(scores, given):
            return False
        found, wanted = self.pick(scores, given), self.pick(scores, right)
        if not self._is_sorted:
            found, wanted = found.sort(self._axis).values, wanted.sort(self._axis).values
        return torch.allclose(found, wanted, rtol=0, atol=0, equal_nan=True)

    def _has_repeats(self, scores: torch.Tensor, indices: torch.Tensor) -> bool:
        if self._axis is None or indices.dim() < scores.dim():
            return False
        return bool((indices.sort(self._axis).values.diff(dim=self._axis) == 0).any())
