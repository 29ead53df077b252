"""Attention that is quicker in PyTorch, put in the form in which PyTorch does the least work.

If the settings keep it in an engine after all, it converts to the layers that it would have had.
"""

import math
from typing import Any

import torch
from torch import fx, ops

from compiler.convert.attention_cost import why_slower_in_engine
from compiler.convert.extra_work import Budget
from compiler.lowering.rewriting.building import same_shape
from compiler.program.bodies import OpenBody
from compiler.program.cache_update import RANK
from compiler.program.ops import arguments
from compiler.program.private_cuda import ATTENTION
from compiler.program.program import Program, calls_of, fake_of, is_op

aten = ops.aten


def prepare_attention(program: Program) -> None:
    """Reads each cache with its heads not repeated, and makes each mask additive only once."""
    if isinstance(program, OpenBody) or not calls_of(program, ATTENTION):
        return
    budget, biases = Budget.of(program), dict[tuple[fx.Node, torch.dtype], fx.Node]()

    def prepared(program: Program, node: fx.Node) -> fx.Node | None:
        given = _with_grouped_heads(arguments(node))
        if not why_slower_in_engine(given, budget):
            return None
        mask, dtype = given["attn_mask"], fake_of(node).dtype
        if mask is not None and fake_of(mask).dtype == torch.bool:
            if (mask, dtype) not in biases:
                biases[mask, dtype] = _additive(program, mask, dtype)
            mask = biases[mask, dtype]
        operands = given["query"], given["key"], given["value"], mask
        options = {name: given[name] for name in ("scale", "enable_gqa")}
        return program.add(ATTENTION, operands, options, fake_of(node))

    program.rewrite(prepared, ATTENTION)


def _additive(program: Program, mask: fx.Node, dtype: torch.dtype) -> fx.Node:
    """What PyTorch would make of a boolean mask, with three kernels, for each attention."""
    seen, hidden = (program.constant(torch.tensor(x, dtype=dtype)) for x in (0, -math.inf))
    return program.call(aten.where.self, mask, seen, hidden)


def _with_grouped_heads(given: dict[str, Any]) -> dict[str, Any]:
    key, value = _before_repeat(given["key"]), _before_repeat(given["value"])
    if key is None or value is None:
        return given
    if not same_shape(fake_of(given["query"]).shape[1:2], fake_of(given["key"]).shape[1:2]):
        return given
    return {**given, "key": key, "value": value, "enable_gqa": True}


def _before_repeat(node: Any) -> fx.Node | None:
    """The ``x`` in ``x[:, :, None].expand(...).reshape(...)``, if that repeats each head."""
    if not (is_op(node, aten.reshape) and is_op(expanded := node.args[0], aten.expand)):
        return None
    if not is_op(widened := expanded.args[0], aten.unsqueeze):
        return None
    source: fx.Node = widened.args[0]
    if fake_of(source).dim() != RANK or fake_of(expanded).dim() != RANK + 1:
        return None
    (batch, groups, *rest), repeats = fake_of(source).shape, fake_of(expanded).shape[2]
    shapes = {
        widened: [batch, groups, 1, *rest],
        expanded: [batch, groups, repeats, *rest],
        node: [batch, groups * repeats, *rest],
    }
    is_repeat = all(same_shape(fake_of(step).shape, shape) for step, shape in shapes.items())
    return source if is_repeat else None
