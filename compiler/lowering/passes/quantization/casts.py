"""Quantization that is written as plain casts, as torchao's weights and all fp8 rounding are."""

from functools import cache

import torch
from torch import fx

from compiler.lowering.passes.quantization.nodes import (
    BYTES,
    CASTS,
    FLOATS,
    FP8_LEVELS,
    Grid,
    dequantize,
    grid,
    kind_of,
    operand,
    quantize,
)
from compiler.lowering.rewriting.building import same_shape
from compiler.lowering.rewriting.constants import constant_nodes
from compiler.partition.quantized import PRODUCTS, VIEWS
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op, weight_of
from compiler.program.quantized_ops import FP8, FP8_MAX
from compiler.program.weights import QuantizedWeight

SCALING = frozenset({"mul", "div", "sub", "add"})
PASSING = frozenset({*VIEWS, "to", "_to_copy", "type_as", "contiguous", "clone", "alias", "detach"})


def unify_casts(program: Program) -> None:
    _open_subclasses(program)
    constants = cache(lambda: constant_nodes(program))

    def is_constant(node: fx.Node) -> bool:
        return weight_of(node) is not None or node in constants()

    def leads_to_product(node: fx.Node) -> bool:
        """Any other constant, such as a mask held in bytes, is better folded."""
        for user in node.users:
            kind, others = kind_of(user), set(user.all_input_nodes) - {node}
            is_step = kind in PASSING or (kind in SCALING and all(map(is_constant, others)))
            if kind in PRODUCTS or (is_step and leads_to_product(user)):
                return True
        return False

    def rule(program: Program, node: fx.Node) -> fx.Node | None:
        x = operand(node)
        taken, gives = fake_of(x).dtype, fake_of(node).dtype
        if taken in FLOATS and gives == FP8 and not is_constant(x) and _saturates(x):
            return quantize(program, x, Grid(), FP8_LEVELS)
        if gives not in FLOATS:
            return None
        levels, zero_point = _before_subtraction(x)
        if fake_of(levels).dtype not in BYTES:
            return None
        if is_constant(x) and fake_of(x).dim() >= 2 and leads_to_product(node):
            return dequantize(program, levels, _with_zero_point(program, x, zero_point), gives)
        return (
            dequantize(program, x, Grid(), gives) if taken == FP8 and not is_constant(x) else None
        )

    program.rewrite(rule, *CASTS)


def _open_subclasses(program: Program) -> None:
    for node in list(program.graph.nodes):
        if isinstance(weight := weight_of(node), QuantizedWeight) and node.users:
            with program.rewriting(node):
                parts = (weight.levels, weight.scale, weight.zero_point)
                levels, *numbers = (part and program.constant(part) for part in parts)
                on = grid(program, list(weight.scale.shape), *numbers)
                program.replace(node, dequantize(program, levels, on, weight.dtype))  # type: ignore[arg-type]


def _saturates(x: fx.Node) -> bool:
    """TensorRT's layer does. Older releases of torch give NaN for what is too large."""
    if not torch.tensor(2 * FP8_MAX).to(FP8).float().isnan():
        return True
    limits = list(arguments(x).values())[1:] if is_op(x, "aten.clamp.default") else [None]
    return all(isinstance(limit, int | float) and abs(limit) <= FP8_MAX for limit in limits)


def _before_subtraction(x: fx.Node) -> tuple[fx.Node, object]:
    """The levels and the zero point in ``levels.int() - zero_point``; or else ``x`` and None."""
    if is_op(x, "aten.sub.Tensor") and arguments(x)["alpha"] == 1 and is_op(operand(x), *CASTS):
        widened = fake_of(operand(x))
        is_wide = widened.dtype in (torch.int16, torch.int32, torch.int64)
        if is_wide and same_shape(widened.shape, fake_of(x).shape):
            return operand(operand(x)), x.args[1]
    return x, None


def _with_zero_point(program: Program, x: fx.Node, zero_point: object) -> Grid:
    shape = list(getattr(fake_of(zero_point), "shape", ()))
    return grid(program, [*[1] * (fake_of(x).dim() - len(shape)), *shape], None, zero_point)
