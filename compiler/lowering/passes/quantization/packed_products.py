"""Products whose kernels take quantized operands and their scales, as plain ones."""

from typing import Any

import torch
from torch import fx, ops

from compiler.convert.registry import converter_for
from compiler.lowering.passes.quantization.nodes import FLOATS, Grid, dequantize, grid
from compiler.lowering.rewriting.building import cast, same_shape
from compiler.program.ops import arguments, op_name
from compiler.program.program import Program, fake_of, weight_of
from compiler.program.quantized_ops import FP8
from compiler.program.weights import Weight, WeightsMissing

aten = ops.aten
ROWS_AT_ONCE = 1024


def unify_packed_products(program: Program) -> None:
    rules = {
        "aten._scaled_mm.default": _scaled_product,
        "aten._weight_int8pack_mm.default": _int8_product,
        "aten._weight_int4pack_mm.default": _int4_product,
        "aten._weight_int4pack_mm_for_cpu.default": _int4_product,
    }

    def rule(program: Program, node: fx.Node) -> fx.Node | None:
        return None if converter_for(node.target) else rules[op_name(node.target)](program, node)

    program.rewrite(rule, *rules)


def _scaled_product(program: Program, node: fx.Node) -> fx.Node | None:
    """One scale for each operand, or one for each row of the first and column of the second."""
    first, second, first_scale, second_scale, bias, result_scale, *_ = arguments(node).values()
    (rows, _), (_, columns) = fake_of(first).shape, fake_of(second).shape
    are_fp8 = fake_of(first).dtype == fake_of(second).dtype == FP8
    suit = _is_shaped(first_scale, [rows, 1]) and _is_shaped(second_scale, [1, columns])
    if result_scale or not (are_fp8 and suit and fake_of(node).dtype in FLOATS):
        return None
    left = dequantize(program, first, Grid(), torch.float32)
    right = dequantize(program, second, grid(program, [1, columns], second_scale), torch.float32)
    result = program.call(aten.mm.default, left, right)
    result = program.call(aten.mul.Tensor, result, grid(program, [rows, 1], first_scale).scale)
    if bias is not None:
        result = program.call(aten.add.Tensor, result, cast(program, bias, torch.float32))
    return cast(program, result, fake_of(node).dtype)


def _is_shaped(scale: fx.Node, shape: list[Any]) -> bool:
    fake = fake_of(scale)
    is_one = all(isinstance(size, int) and size == 1 for size in fake.shape)
    return fake.dtype == torch.float32 and (is_one or same_shape(fake.shape, shape))


def _int8_product(program: Program, node: fx.Node) -> fx.Node:
    x, levels, scale = arguments(node).values()
    on = grid(program, [fake_of(levels).shape[0], 1], scale)
    return _linear(program, node, x, dequantize(program, levels, on, fake_of(x).dtype))


def _int4_product(program: Program, node: fx.Node) -> fx.Node | None:
    """A weight is ``level * scale + offset``, where the levels are from -8 to 7."""
    x, content, group, numbers = arguments(node).values()
    tiles, pairs = weight_of(content), weight_of(numbers)
    if not (tiles and pairs and isinstance(group, int)):
        return None
    op, (groups, rows, _) = node.target, pairs.shape

    def scales() -> torch.Tensor:
        return pairs.tensor()[..., 0].T.float()

    def levels() -> torch.Tensor:
        found = _unpacked(op, tiles.tensor(), group, pairs)
        return found * (scales() != 0).repeat_interleave(group, 1)

    def usable_scales() -> torch.Tensor:
        return scales().masked_fill(scales() == 0, 1)

    def zero_points() -> torch.Tensor:
        return -pairs.tensor()[..., 1].T.float() / usable_scales()

    parts = (Weight(torch.float32, (rows, groups), read) for read in (usable_scales, zero_points))
    on = Grid(*map(program.constant, parts))
    stored = program.constant(Weight(torch.int8, (rows, groups * group), levels))
    return _linear(program, node, x, dequantize(program, stored, on, fake_of(x).dtype))


def _unpacked(op: Any, tiles: torch.Tensor, group: int, pairs: Weight) -> torch.Tensor:
    """The layout is the kernel's secret, so the kernel multiplies the identity by the levels."""
    device = "cpu" if op.name().endswith("_for_cpu") else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        raise WeightsMissing(
            "The model's int4 weights are packed for a CUDA kernel, so only a GPU can read them. "
            "Build on one, or quantize with torchao's IntxWeightOnlyConfig(torch.int4)."
        )
    plain = torch.tensor([1, 0], dtype=pairs.dtype, device=device).expand(pairs.shape).contiguous()
    places, tiles = torch.arange(pairs.shape[0] * group, device=device), tiles.to(device)
    identity = ((some[:, None] == places).to(pairs.dtype) for some in places.split(ROWS_AT_ONCE))
    return torch.cat([op(rows, tiles, group, plain).to("cpu", torch.int8) for rows in identity]).T


def _linear(program: Program, node: fx.Node, x: fx.Node, weight: fx.Node) -> fx.Node:
    return program.add(aten.linear.default, (x, weight), {}, fake_of(node))
