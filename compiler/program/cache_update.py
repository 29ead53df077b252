"""Our own op for writing consecutive positions of a key-value cache.

As an op, it gives a changed copy. A compiled module instead writes over the cache, if nothing else
needs the old values. With ``check=False`` an engine need not report positions that are out of
range, since another node does.
"""

import torch
from torch import Tensor, fx, ops

RANK, AXIS = 4, 2
"""A cache is ``[batch, heads, positions, width]``, as TensorRT's layer has it."""


def _positions(start: Tensor, source: Tensor) -> Tensor:
    return torch.arange(source.shape[AXIS], device=source.device) + start


def _updated(cache: Tensor, start: Tensor, source: Tensor, *, check: bool = True) -> Tensor:
    return cache.index_copy(AXIS, _positions(start, source), source)


def update_in_place(cache: Tensor, start: Tensor, source: Tensor, *, check: bool = True) -> Tensor:
    return cache.index_copy_(AXIS, _positions(start, source), source)


def is_only_reader(node: fx.Node, cache: fx.Node) -> bool:
    return all(user is node or user.target is ops.aten.sym_size.int for user in cache.users)


_LIBRARY = torch.library.Library("trtviz", "FRAGMENT")
_LIBRARY.define(
    "update_cache(Tensor self, Tensor start, Tensor source, *, bool check=True) -> Tensor"
)
_LIBRARY.impl("update_cache", _updated, "CompositeImplicitAutograd")

UPDATE_CACHE = ops.trtviz.update_cache.default
