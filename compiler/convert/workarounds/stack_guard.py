"""Keeps TensorRT from dropping what a model does to its queries and keys.

TensorRT-RTX 1.6 splits a product that gives queries, keys and values into three. If the queries are
then taken apart in two and stacked again, as for rotary positions in pairs, it takes all those
layers for reshapes, and leaves them out. It does not look through a gather.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.view_guard import isolated

LEAST_RANK = 4
"""Of stacked queries: a batch, tokens, features and the pair."""


def guard_stack(kind: str, args: Sequence[Any], settings: Mapping[str, Any], y: Tensor) -> Tensor:
    if kind != "concatenation" or y.rank < LEAST_RANK or not y.dtype.is_floating_point:
        return y
    parts, axis = args[0], settings.get("axis")
    is_pair = axis is not None and [part.shape[axis] for part in parts] == [1, 1]
    return isolated(y) if is_pair and y.dtype.itemsize > 1 else y
