"""Products of bytes that are summed in int32 and then read as floats.

TensorRT multiplies int8 matrices only between dequantize layers, and gives floats. torchao writes
such a product in one of several ways, according to the device and the processor that exported it.
"""

from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.passes.quantization.nodes import CASTS, Grid, dequantize, operand
from compiler.lowering.rewriting.building import cast
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten
WIDE_FLOATS = (torch.float32, torch.bfloat16)
"""In fp16, the sums overflow."""
SHIFT = 128
"""What turns int8 levels into uint8 ones."""
Factors = tuple[fx.Node, fx.Node]


def unify_integer_products(program: Program) -> None:
    program.rewrite(_read_by_cast, *CASTS)
    program.rewrite(_read_by_scaling, aten.mul.Tensor)


def _read_by_cast(program: Program, node: fx.Node) -> fx.Node | None:
    return _in_floats(program, operand(node), fake_of(node).dtype)


def _read_by_scaling(program: Program, node: fx.Node) -> fx.Node | None:
    for sums, scale in (node.args, node.args[::-1]):
        if product := _in_floats(program, sums, fake_of(node).dtype):
            return program.add(aten.mul.Tensor, (product, scale), {}, fake_of(node))
    return None


def _in_floats(program: Program, sums: Any, dtype: torch.dtype) -> fx.Node | None:
    factors = _factors(sums) if dtype in WIDE_FLOATS else None
    if factors is None:
        return None
    operands = [dequantize(program, x, Grid(), torch.float32) for x in factors]
    fake = program.fakes.retyped(fake_of(sums), torch.float32)
    return cast(program, program.add(aten.mm.default, operands, {}, fake), dtype)


def _factors(sums: Any) -> Factors | None:
    """The two matrices of bytes whose product ``sums`` is, if it is one."""
    if is_op(sums, aten._int_mm.default):
        return operand(sums), operand(sums, 1)
    if is_op(sums, "higher_order.out_dtype") and sums.args[:2] == (aten.mm.default, torch.int32):
        first, second = (_before_cast(x, torch.float32) or x for x in sums.args[2:])
        return (first, second) if _is_int8(first) and _is_int8(second) else None
    return _unshifted(sums) if _is_plain(sums, aten.sub.Tensor) else None


def _unshifted(difference: fx.Node) -> Factors | None:
    """``a`` and ``b`` in ``(a + 128) @ b - b.sum(0) * 128``, the form for VNNI instructions."""
    product, excess = operand(difference), operand(difference, 1)
    if not is_op(product, aten._int_mm.default) or fake_of(difference).dtype != torch.int32:
        return None
    shifted, second = _before_cast(operand(product), torch.uint8), operand(product, 1)
    first = _before_cast(_shifted_by(aten.add.Tensor, shifted), torch.int32)
    is_undone = _sums_columns(_shifted_by(aten.mul.Tensor, excess), second)
    return (first, second) if is_undone and _is_int8(first) else None


def _shifted_by(op: Any, node: Any) -> Any:
    is_shift = _is_plain(node, op) and isinstance(node.args[1], int) and node.args[1] == SHIFT
    return operand(node) if is_shift else None


def _sums_columns(node: Any, matrix: fx.Node) -> bool:
    if not is_op(node, aten.sum.dim_IntList) or operand(node) is not matrix:
        return False
    return list(arguments(node)["dim"] or ()) == [0] and fake_of(node).dtype == torch.int32


def _before_cast(node: Any, dtype: torch.dtype) -> Any:
    return operand(node) if is_op(node, *CASTS) and fake_of(node).dtype == dtype else None


def _is_plain(node: Any, op: Any) -> bool:
    return is_op(node, op) and arguments(node).get("alpha", 1) == 1


def _is_int8(node: Any) -> bool:
    return node is not None and fake_of(node).dtype == torch.int8
