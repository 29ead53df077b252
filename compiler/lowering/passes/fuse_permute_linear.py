"""Move a swap of the last two axes of the input or the weight into the linear."""

from torch import fx, ops

from compiler.lowering.rewriting.transposes import without_swaps
from compiler.program.ops import arguments
from compiler.program.own_ops import TRANSPOSING_LINEAR
from compiler.program.program import Program, fake_of


def fuse_permute_linear(program: Program) -> None:
    program.rewrite(_fused, ops.aten.linear.default)


def _fused(program: Program, node: fx.Node) -> fx.Node | None:
    x, weight, bias = arguments(node).values()
    if (found := without_swaps(program, node, [x, weight])) is None:
        return None
    operands, swapped = found
    return program.add(TRANSPOSING_LINEAR, (*operands, bias, *swapped), {}, fake_of(node))
