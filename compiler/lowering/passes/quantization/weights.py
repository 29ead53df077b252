"""Gathering all that the graph does to a quantized weight into one dequantize node."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.lowering.passes.quantization.nodes import (
    CASTS,
    FLOATS,
    Grid,
    dequantize,
    grid_of,
    kind_of,
    operand,
    quantizers,
)
from compiler.lowering.rewriting.building import same_shape
from compiler.lowering.rewriting.noops import axis_order
from compiler.partition.quantized import RESHAPES, TRANSPOSES
from compiler.program.blocks import reshaped_counts
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op, weight_of
from compiler.program.quantized_ops import DEQUANTIZE, QUANTIZE
from compiler.program.weights import Weight, WeightsMissing

aten = ops.aten
PLAIN_PRODUCTS = (aten.mm.default, aten.matmul.default, aten.linear.default, "trtviz.matmul")


class Stored(NamedTuple):
    """A dequantize node that reads only constants."""

    levels: Weight
    scale: Weight | None
    zero_point: Weight | None


def gather_weights(program: Program) -> None:
    program.rewrite(_quantized_now, QUANTIZE)
    program.rewrite(_absorbing)
    for node in quantizers(program):
        _drop_idle_zero_point(node)
    program.sweep()


def _quantized_now(program: Program, node: fx.Node) -> fx.Node | None:
    if not all(map(weight_of, node.all_input_nodes)):
        return None
    args, fake = [weight_of(x) or x for x in node.args], fake_of(node)

    def levels() -> torch.Tensor:
        return QUANTIZE(*(x.tensor() if isinstance(x, Weight) else x for x in args))

    return program.constant(Weight(fake.dtype, fake.shape, levels))


def _drop_idle_zero_point(node: fx.Node) -> None:
    with suppress(WeightsMissing):
        if (weight := weight_of(grid_of(node).zero_point)) and not weight.tensor().any():
            node.update_arg(2, None)


def _absorbing(program: Program, node: fx.Node) -> fx.Node | None:
    """A view, a cast or arithmetic on a quantized weight is a quantized weight too."""
    kind, fake = kind_of(node), fake_of(node)
    if not isinstance(fake, torch.Tensor) or fake.dtype not in FLOATS:
        return None
    if kind in ("mul", "div", "sub"):
        for x, other in _operand_orders(node):
            stored, numbers = _stored(x), _numbers(other, fake.dim())
            if stored and numbers and _keeps_values(x, node):
                return _added(program, node, _combined(kind, stored, numbers))
            if numbers and kind == "mul" and (scaled := _scaled_product(program, node, x, numbers)):
                return scaled
        return None
    is_cast = is_op(node, *CASTS)
    if not (is_cast or kind in RESHAPES | TRANSPOSES) or not (stored := _stored(operand(node))):
        return None
    if is_cast:
        return _added(program, node, stored if _keeps_values(operand(node), node) else None)
    return _added(program, node, _viewed(stored, node))


def _stored(node: Any) -> Stored | None:
    if not is_op(node, DEQUANTIZE) or not all(map(weight_of, node.all_input_nodes)):
        return None
    return Stored(*map(weight_of, node.args[:3]))  # type: ignore[arg-type]


def _added(program: Program, like: fx.Node, stored: Stored | None) -> fx.Node | None:
    if stored is None:
        return None
    levels, *numbers = (part and program.constant(part) for part in stored)
    return dequantize(program, levels, Grid(*numbers), fake_of(like).dtype)  # type: ignore[arg-type]


def _operand_orders(node: fx.Node) -> list[tuple[Any, Any]]:
    first, second, *options = arguments(node).values()
    if options not in ([], [1], [None]):  # a factor, or a way to round
        return []
    orders = [(first, second), (second, first)] if kind_of(node) == "mul" else [(first, second)]
    return [(x, other) for x, other in orders if isinstance(x, fx.Node) and _is_like(x, node)]


def _is_like(x: fx.Node, result: fx.Node) -> bool:
    fake = fake_of(x)
    return isinstance(fake, torch.Tensor) and same_shape(fake.shape, fake_of(result).shape)


def _keeps_values(x: fx.Node, reader: fx.Node) -> bool:
    """Whether no rounding is lost but what the reader's own dtype brings back."""
    is_exact = grid_of(x) == Grid()
    return is_exact or fake_of(x).dtype in (torch.float32, fake_of(reader).dtype)


def _numbers(given: Any, rank: int) -> Weight | None:
    """A constant operand in the form of a scale."""
    if isinstance(given, int | float):
        return Weight.of(torch.tensor(given, dtype=torch.float32))
    if (weight := weight_of(given)) is None or weight.dtype.is_complex:
        return None
    shape = () if weight.shape.numel() == 1 else (1,) * (rank - len(weight.shape)) + weight.shape
    return Weight(torch.float32, shape, lambda: weight.tensor().float().reshape(shape))


def _combined(kind: str, stored: Stored, numbers: Weight) -> Stored | None:
    if kind == "sub":
        is_bare = stored.scale is None and stored.zero_point is None
        return stored._replace(zero_point=numbers) if is_bare else None
    factor = numbers.edit(torch.reciprocal) if kind == "div" else numbers
    if (scale := stored.scale) is None:
        return stored._replace(scale=factor)
    if any(a != b and 1 not in (a, b) for a, b in zip(scale.shape, factor.shape)):
        return None
    shape = tuple(map(max, scale.shape, factor.shape)) or scale.shape or factor.shape
    is_smaller = torch.Size(shape).numel() < stored.levels.shape.numel()
    both = Weight(torch.float32, shape, lambda: scale.tensor() * factor.tensor())
    return stored._replace(scale=both) if is_smaller else None


def _viewed(stored: Stored, view: fx.Node) -> Stored | None:
    if kind_of(view) in TRANSPOSES:
        order = axis_order(view)
        if order is None:
            return None
        return Stored(*(part and _permuted(part, tuple(order)) for part in stored))  # type: ignore[arg-type]
    before, after = stored.levels.shape, fake_of(view).shape
    if 0 in before or not all(isinstance(size, int) for size in after):
        return None
    parts = []
    for part in stored:
        counts = reshaped_counts(part.shape, before, after) if part and part.shape else ()
        if counts is None:
            return None
        parts.append(part and _reshaped(part, counts))
    return Stored(*parts)  # type: ignore[arg-type]


def _permuted(weight: Weight, order: tuple[int, ...]) -> Weight:
    if not weight.shape:
        return weight
    shape = tuple(weight.shape[axis] for axis in order)
    return Weight(weight.dtype, shape, lambda: weight.tensor().permute(order))


def _reshaped(weight: Weight, shape: Sequence[int]) -> Weight:
    return Weight(weight.dtype, tuple(shape), lambda: weight.tensor().reshape(shape))


def _scaled_product(program: Program, node: fx.Node, x: fx.Node, scale: Weight) -> fx.Node | None:
    """``(a @ levels) * scale`` with the scale in the weights, where it cannot overflow fp16.

    A factor that is computed at run time, such as the scale of ``a``, may lie in between.
    """
    if len(x.users) > 1 or fake_of(x).dtype != fake_of(node).dtype:
        return None
    if is_op(x, aten.mul.Tensor) and isinstance(x.args[0], fx.Node) and _is_like(operand(x), x):
        inner = _scaled_product(program, x, operand(x), scale)
        return inner and program.add(aten.mul.Tensor, (inner, x.args[1]), {}, fake_of(node))
    if not is_op(x, *PLAIN_PRODUCTS) or arguments(x).get("bias") is not None:
        return None
    stored = _stored(x.args[1])
    if not stored or len(stored.levels.shape) != 2 or any(n != 1 for n in scale.shape[:-1]):
        return None
    is_by_row = is_op(x, aten.linear.default) or arguments(x).get("transpose_second")
    if scale.shape:
        scale = _reshaped(scale, (scale.shape[-1], 1) if is_by_row else (1, scale.shape[-1]))
    weight = _added(program, operand(x, 1), _combined("mul", stored, scale))
    op: Any = x.target
    return weight and program.add(op, (x.args[0], weight, *x.args[2:]), {}, fake_of(node))
