"""The barrier to fusion that the setting ``barriers`` puts after a node."""

from typing import Any

import torch
from torch import fx

from compiler.convert.tensor import MAX_RANK, Tensor
from compiler.convert.workarounds.unrolling import cut
from compiler.convert.workarounds.view_guard import isolated
from compiler.partition.barriers import BARRED_DTYPES
from compiler.program.program import fake_of

DTYPES = [getattr(torch, name) for name in BARRED_DTYPES]


def behind_barrier(node: fx.Node, result: Any) -> Any:
    """A node's result, such that no kernel both computes it and reads it. No value changes."""
    if isinstance(fake_of(node), tuple | list):
        return [_barred(item, fake) for item, fake in zip(result, fake_of(node))]
    return _barred(result, fake_of(node))


def _barred(x: Any, fake: Any) -> Any:
    if not isinstance(x, Tensor) or x.weight or getattr(fake, "dtype", None) not in DTYPES:
        return x
    return isolated(x) if x.rank == MAX_RANK else cut(x)  # a cut needs one more axis
