"""Ops whose results depend on strides, in forms that do not: an engine's outputs are contiguous."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.passes.remove_mutation.memory import Alias, Memory
from compiler.lowering.passes.remove_mutation.views import View
from compiler.lowering.rewriting.building import arange, clone, permute, reshape, tensor_fake
from compiler.program.layouts import memory_order
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten
REINTERPRETING = (aten.view.dtype, aten.view_as_complex)


def ignore_strides(program: Program) -> None:
    """For a graph that no longer writes, so that a copy is as good as a view."""
    views = aten.view.default, aten._unsafe_view.default, aten._reshape_alias, aten.view_as
    program.rewrite(_as_reshape, *views)
    for node in program.ops:
        if node.target in (aten.view.dtype, aten.view_as_complex.default) and reinterprets(node):
            with program.rewriting(node):
                source = node.all_input_nodes[0]
                node.update_arg(0, clone(program, source, memory_format=torch.contiguous_format))


def reinterprets(node: fx.Node) -> bool:
    """Whether a node joins or splits elements, for which its input must be contiguous."""
    if not is_op(node, *REINTERPRETING):
        return False
    return bool(fake_of(node).element_size() != fake_of(node.args[0]).element_size())


def _as_reshape(program: Program, node: fx.Node) -> fx.Node:
    op = aten.reshape_as.default if is_op(node, aten.view_as) else aten.reshape.default
    return program.add(op, list(arguments(node).values())[:2], {}, fake_of(node))


def unstride(program: Program, memory: Memory, node: fx.Node) -> fx.Node | None:
    """``as_strided`` as a gather from the storage, in the order in which export laid that out."""
    source, shape, strides, offset = arguments(node).values()
    alias = memory.alias(source)
    first = alias.storage.first
    if offset is not None and first.op != "call_function":
        return None  # it counts from the start of the caller's storage, which may hold more
    layout = fake_of(first)
    order = memory_order(program, layout)
    if order is None or layout.dtype != fake_of(node).dtype:
        return None
    shape, strides = fx.map_arg((shape, strides), fake_of)
    offset = _offset(program, alias) if offset is None else fake_of(offset)
    root = memory.read(alias.root)
    ordered = permute(program, root, order)
    flat = reshape(program, ordered, [math.prod(layout.shape)])
    positions = _positions(program, shape or [1], strides or [0], offset)
    fake = tensor_fake(program, layout.dtype, shape or [1])
    picked = program.add(aten.index.Tensor, (flat, [positions]), {}, fake)
    picked.meta["as_strided"] = shape or [1], strides or [0], offset  # for views of this one
    steps = [root, ordered, flat, picked, reshape(program, picked, shape)]
    for base, view in pairwise(steps):
        if view is not base:
            memory.add_view(View(view, base))
    return steps[-1]


def _offset(program: Program, alias: Alias) -> Any:
    """Where a view starts in its storage. The archive leaves that out, so take the view again."""
    fake = fake_of(alias.storage.first)
    for _, view in alias.chain():
        if strided := view.node.meta.get("as_strided"):
            with program.fakes.mode:
                fake = fake.as_strided(*strided)
        else:
            fake = view.on_fake(program, fake)
    return fake.storage_offset() if alias.parent else 0


def _positions(program: Program, shape: Any, strides: Any, offset: Any) -> fx.Node:
    def pointwise(op: Any, x: fx.Node, other: Any, sizes: Any) -> fx.Node:
        return program.add(op, (x, other), {}, tensor_fake(program, torch.int64, sizes))

    total = None
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        ones = [1] * (len(shape) - axis - 1)
        steps = pointwise(aten.mul.Tensor, arange(program, size), stride, [size])
        steps = reshape(program, steps, [size, *ones])
        total = pointwise(
            aten.add.Tensor, steps, offset if total is None else total, [*shape[: axis + 1], *ones]
        )
    assert total
    return total
