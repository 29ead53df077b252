"""Giving attention the least of its mask: one of keys alone converts better, and none best."""

from contextlib import suppress
from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.rewriting.building import same_shape
from compiler.program.ops import arguments, set_argument
from compiler.program.program import Program, calls_of, fake_of, is_op, weight_of
from compiler.program.weights import WeightsMissing

aten = ops.aten
ANDS = (aten.__and__, aten.bitwise_and, aten.logical_and)


def shrink_masks(program: Program) -> None:
    for node in calls_of(program, aten.scaled_dot_product_attention.default):
        given = mask = arguments(node)["attn_mask"]
        while isinstance(mask, fx.Node) and (source := _repeated_by(mask)):
            mask = source
        if _hides_nothing(mask):
            set_argument(node, "attn_mask", None)
        elif mask is not given:
            set_argument(node, "attn_mask", mask)


def _repeated_by(mask: fx.Node) -> fx.Node | None:
    """The tensor that ``mask`` only broadcasts, over any axes but that of the keys."""
    source: Any = None
    if is_op(mask, aten.expand):
        source = mask.args[0]
    elif is_op(mask, *ANDS):
        first, second = mask.args
        source = first if _is_all_true(second) else second if _is_all_true(first) else None
    if not isinstance(source, fx.Node):
        return None
    small, large = fake_of(source), fake_of(mask)
    if not isinstance(small, torch.Tensor):
        return None
    is_alike = small.dtype == large.dtype and small.dim() == large.dim()
    return source if is_alike and same_shape(small.shape[-1:], large.shape[-1:]) else None


def _hides_nothing(mask: Any) -> bool:
    while isinstance(mask, fx.Node) and is_op(mask, aten.expand):
        mask = mask.args[0]
    if (content := _constant(mask)) is None:
        return False
    return bool(content.all()) if content.dtype == torch.bool else not content.any()


def _is_all_true(operand: Any) -> bool:
    content = _constant(operand)
    return content is not None and content.dtype == torch.bool and bool(content.all())


def _constant(operand: Any) -> torch.Tensor | None:
    if isinstance(operand, fx.Node) and (weight := weight_of(operand)):
        with suppress(WeightsMissing):
            return weight.tensor()
    return None
