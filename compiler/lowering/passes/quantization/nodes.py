"""Making and finding quantize and dequantize nodes."""

from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.graph.snapshot import short_op
from compiler.lowering.rewriting.building import cast, reshape, tensor_fake
from compiler.program.ops import op_name
from compiler.program.program import Program, fake_of, is_op
from compiler.program.quantized_ops import DEQUANTIZE, FP8, FP8_MAX, QUANTIZE

CASTS = ("aten.to", "aten._to_copy", "aten.type_as", "prims.convert_element_type")
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
BYTES = (torch.int8, torch.uint8, FP8)


class Grid(NamedTuple):
    """The values that levels stand for. See ``quantized_ops.py``."""

    scale: fx.Node | None = None
    zero_point: fx.Node | None = None


class Levels(NamedTuple):
    lowest: float
    highest: float
    dtype: torch.dtype


FP8_LEVELS = Levels(-FP8_MAX, FP8_MAX, FP8)


def grid(program: Program, counts: list[Any], scale: Any, zero_point: Any = None) -> Grid:
    """From numbers or tensors. Unless there is only one number, they get the shape ``counts``."""

    def numbers(given: Any) -> fx.Node | None:
        if given is None:
            return None
        if not isinstance(given, fx.Node):
            return program.constant(torch.tensor(given, dtype=torch.float32))
        if not isinstance(fake_of(given), torch.Tensor):
            return program.call(torch.ops.aten.scalar_tensor.default, given, dtype=torch.float32)
        is_widened = is_op(given, *CASTS) and fake_of(given).dtype == torch.float64
        if is_widened and fake_of(operand(given)).dtype == torch.float32:
            given = operand(given)
        is_one = all(isinstance(size, int) and size == 1 for size in fake_of(given).shape)
        return reshape(program, cast(program, given, torch.float32), [] if is_one else counts)

    return Grid(numbers(scale), numbers(zero_point))


def quantize(program: Program, x: fx.Node, on: Grid, levels: Levels) -> fx.Node:
    fake = tensor_fake(program, levels.dtype, fake_of(x).shape)
    return program.add(QUANTIZE, (x, *on, *levels), {}, fake)


def dequantize(program: Program, levels: fx.Node, on: Grid, dtype: torch.dtype) -> fx.Node:
    fake = tensor_fake(program, dtype, fake_of(levels).shape)
    return program.add(DEQUANTIZE, (levels, *on, dtype), {}, fake)


def grid_of(node: fx.Node) -> Grid:
    return Grid(*node.args[1:3])  # type: ignore[arg-type]


def operand(node: fx.Node, position: int = 0) -> fx.Node:
    return node.args[position]  # type: ignore[return-value]


def quantizers(program: Program) -> list[fx.Node]:
    return [node for node in program.ops if node.target in (QUANTIZE, DEQUANTIZE)]


def kind_of(node: fx.Node) -> str:
    """The short name of an op of torch's or ours; empty for any other node."""
    name = op_name(node.target) if node.op == "call_function" else ""
    return short_op(name) if name.startswith(("aten.", "trtviz.")) else ""
