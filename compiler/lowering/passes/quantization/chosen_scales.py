"""The ops with which PT2E picks scales at run time, as arithmetic in fp32.

They compute in fp32 too, but give float64, which would keep them and their readers in PyTorch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx, ops

from compiler.convert.registry import converter_for
from compiler.lowering.rewriting.building import cast, reshape
from compiler.program.ops import arguments, op_name
from compiler.program.program import Program, fake_of

aten = ops.aten
PER_TOKEN_LEVELS = (-128, 127)
LEAST_TOKEN_PEAK = 1e-5
Chosen = tuple[fx.Node, fx.Node]
"""Scales and zero points."""


def unify_chosen_scales(program: Program) -> None:
    def rule(program: Program, node: fx.Node) -> list[fx.Node] | None:
        x, *options = arguments(node).values()
        if converter_for(node.target) or fake_of(x).dtype != torch.float32 or not fake_of(x).dim():
            return None
        chosen = CHOOSERS[op_name(node.target)](program, x, *options)
        return [
            cast(program, reshape(program, numbers, like.shape), like.dtype)
            for numbers, like in zip(chosen, fake_of(node))
        ]

    program.rewrite(rule, *CHOOSERS)


def _extremes(program: Program, x: fx.Node, axes: list[int]) -> tuple[fx.Node, fx.Node]:
    """Of the values and 0, which every grid must hold."""
    call = program.call
    low, high = (call(op, x, axes, True) for op in (aten.amin.default, aten.amax.default))
    return call(aten.clamp_max.default, low, 0), call(aten.clamp_min.default, high, 0)


def _step(program: Program, span: fx.Node, steps: float, least: float) -> fx.Node:
    return program.call(aten.clamp_min.default, program.call(aten.div.Tensor, span, steps), least)


def _per_tensor(
    program: Program, x: fx.Node, lowest: int, highest: int, eps: float, _: Any
) -> Chosen:
    call, (low, high) = program.call, _extremes(program, x, list(range(fake_of(x).dim())))
    scale = _step(program, call(aten.sub.Tensor, high, low), highest - lowest, eps)
    below = call(aten.round.default, call(aten.div.Tensor, low, scale))
    return scale, call(aten.clamp.default, call(aten.rsub.Scalar, below, lowest), lowest, highest)


def _symmetric(
    program: Program, x: fx.Node, lowest: int, highest: int, eps: float, dtype: torch.dtype
) -> Chosen:
    peak = _peak(program, x, list(range(fake_of(x).dim())))
    scale = _step(program, peak, (highest - lowest) / 2, eps)
    return scale, program.constant(torch.tensor([128 if dtype == torch.uint8 else 0]))


def _per_token(program: Program, x: fx.Node, _: Any) -> Chosen:
    call, (lowest, highest) = program.call, PER_TOKEN_LEVELS
    low, high = _extremes(program, x, [-1])
    eps = torch.finfo(torch.float32).eps
    scale = _step(program, call(aten.sub.Tensor, high, low), highest - lowest, eps)
    below, above = (call(aten.div.Tensor, end, scale) for end in (low, high))
    is_high = call(aten.gt.Scalar, call(aten.add.Tensor, below, above), -lowest - highest)
    ends = call(aten.rsub.Scalar, below, lowest), call(aten.rsub.Scalar, above, highest)
    zero_point = call(aten.clamp.default, call(aten.where.self, is_high, *ends), lowest, highest)
    return scale, call(aten.round.default, zero_point)


def _symmetric_per_token(program: Program, x: fx.Node, _: Any) -> Chosen:
    peak = program.call(aten.clamp_min.default, _peak(program, x, [-1]), LEAST_TOKEN_PEAK)
    scale = program.call(aten.div.Tensor, peak, PER_TOKEN_LEVELS[1])
    return scale, program.call(aten.zeros_like.default, scale)


def _peak(program: Program, x: fx.Node, axes: list[int]) -> fx.Node:
    return program.call(aten.amax.default, program.call(aten.abs.default, x), axes, True)


CHOOSERS: dict[str, Callable[..., Chosen]] = {
    "quantized_decomposed.choose_qparams.tensor": _per_tensor,
    "quantized_decomposed.choose_qparams_symmetric.tensor": _symmetric,
    "quantized_decomposed.choose_qparams_per_token_asymmetric.default": _per_token,
    "quantized_decomposed._choose_qparams_per_token_asymmetric_impl.default": _per_token,
    "quantized_decomposed.choose_qparams_per_token.default": _symmetric_per_token,
}
