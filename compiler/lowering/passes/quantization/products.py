"""Readying each product to be fused with the nodes that dequantize its operands."""

from typing import Any

import torch
from torch import fx

from compiler.lowering.passes.quantization.nodes import grid_of, kind_of, operand
from compiler.partition.quantized import CONVOLUTIONS, MATRIX_PRODUCTS, PRODUCTS, VIEWS
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, weight_of
from compiler.program.quantized_ops import CONVOLUTION, DEQUANTIZE, FP8, MATRIX, QUANTIZE


def give_own_pairs(program: Program) -> None:
    """A pair that two products share could stay with only one of them. The first keeps it."""
    for product in reversed([node for node in program.ops if kind_of(node) in PRODUCTS]):
        for source in product.all_input_nodes:
            reader = product
            for node in way_back(source):
                reader = _copy_for(program, reader, node) if len(node.users) > 1 else node


def _copy_for(program: Program, reader: fx.Node, node: fx.Node) -> fx.Node:
    op: Any = node.target
    with program.rewriting(node):
        copy = program.add(op, node.args, dict(node.kwargs), fake_of(node))
    reader.replace_input_with(node, copy)
    return copy


def way_back(source: fx.Node) -> list[fx.Node]:
    """The nodes from an operand back to its dequantize, and on to the quantize before that."""
    to_dequantize = _through_views(source)
    if to_dequantize[-1].target is not DEQUANTIZE:
        return []
    to_quantize = _through_views(operand(to_dequantize[-1]))
    return to_dequantize + to_quantize if to_quantize[-1].target is QUANTIZE else to_dequantize


def _through_views(node: fx.Node) -> list[fx.Node]:
    way = [node]
    while kind_of(way[-1]) in VIEWS:
        way.append(operand(way[-1]))
    return way


def mark_fusions(program: Program) -> dict[fx.Node, str]:
    """Mark the pairs whose product can work on levels. Gives why not for the other activations."""
    obstacles: dict[fx.Node, str] = {}
    for product in (node for node in program.ops if kind_of(node) in PRODUCTS):
        first = 1 if kind_of(product) in ("addmm", "baddbmm") else 0
        given = [x for x in product.args[first : first + 2] if isinstance(x, fx.Node)]
        pairs = [node for x in given for node in way_back(x) if kind_of(node) not in VIEWS]
        if not pairs:
            continue
        if obstacle := _obstacle(product, given):
            computed = (x for x in pairs if x.target is DEQUANTIZE and not weight_of(x.args[0]))
            obstacles |= dict.fromkeys(computed, obstacle)
            continue
        for node in pairs:
            node.update_kwarg(
                "product", MATRIX if kind_of(product) in MATRIX_PRODUCTS else CONVOLUTION
            )
    return obstacles


def _obstacle(product: fx.Node, operands: list[fx.Node]) -> str:
    """What keeps TensorRT from multiplying the levels themselves; empty if nothing does."""
    if kind_of(product) not in MATRIX_PRODUCTS | CONVOLUTIONS or arguments(product).get(
        "transposed"
    ):
        return "there is no such kernel for that op"
    sources = [_through_views(x)[-1] for x in operands]
    if any(source.target is not DEQUANTIZE for source in sources):
        return "its other operand is not quantized"
    if any(grid_of(source).zero_point for source in sources):
        return "TensorRT's kernels take no zero points"
    if {fake_of(operand(source)).dtype for source in sources} not in ({torch.int8}, {FP8}):
        return "its operands are neither both int8 nor both fp8"
    first, second = (grid_of(source).scale for source in sources)
    if any(scale and not weight_of(scale) for scale in (first, second)):
        return "a scale is computed at run time"
    if first and fake_of(first).dim():
        return "its first operand has several scales"
    if second and fake_of(second).dim() and not _are_by_output(product, operands[1], second):
        return "its second operand has other scales than one for each output channel"
    return ""


def _are_by_output(product: fx.Node, weight: fx.Node, scale: fx.Node) -> bool:
    if weight.target is not DEQUANTIZE or not weight_of(operand(weight)):
        return False
    shape, kind = fake_of(weight).shape, kind_of(product)
    is_by_row = (kind == "linear") != bool(arguments(product).get("transpose_second"))
    axis = 0 if kind in CONVOLUTIONS else len(shape) - (2 if is_by_row else 1)
    return list(fake_of(scale).shape) == [n if i == axis else 1 for i, n in enumerate(shape)]
