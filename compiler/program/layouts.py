"""The memory layouts that export saw, for the ops that rely on them.

A kernel chooses the strides of its result, and another device's kernel may choose otherwise. Export
drops a ``contiguous()`` that did nothing where it ran, so the ``view`` after it can fail elsewhere.
"""

from typing import Any

import torch
from torch import fx, ops

from compiler.graph.stretches import READING_STRIDES
from compiler.program.ops import viewed
from compiler.program.private import same_size
from compiler.program.program import Program, fake_of

aten = ops.aten
STRIDED_OPS = frozenset(getattr(aten, name) for name in READING_STRIDES)


def relied_on_layouts(program: Program) -> dict[fx.Node, list[int]]:
    """The memory order of each op's result that a later op reads by its strides."""
    layouts = {}
    for node in program.ops:
        if getattr(node.target, "overloadpacket", None) not in STRIDED_OPS:
            continue
        chain = viewed(node.all_input_nodes[0])
        tensors = [source for source in chain if isinstance(fake_of(source), torch.Tensor)]
        if tensors and (owner := tensors[-1]).op == "call_function" and owner not in layouts:
            layouts[owner] = memory_order(program, fake_of(owner))
    return {node: order for node, order in layouts.items() if order}


def memory_order(program: Program, fake: Any) -> list[int] | None:
    """The axes from the outermost to the innermost, or None if the memory has gaps or overlaps."""
    order = sorted(range(fake.dim()), key=lambda axis: -program.fakes.example(fake.stride(axis)))
    expected = 1
    for axis in reversed(order):
        if not same_size(fake.shape[axis], 1) and not same_size(fake.stride(axis), expected):
            return None
        expected *= fake.shape[axis]
    return order


def laid_out(value: Any, order: list[int] | None) -> Any:
    """The value itself, unless its axes must lie in an order that only a copy can give them."""
    if order is None or value.permute(order).is_contiguous():
        return value
    undone = [order.index(axis) for axis in range(len(order))]
    return value.permute(order).contiguous().permute(undone)
