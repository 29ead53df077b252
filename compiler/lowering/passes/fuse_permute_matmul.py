"""Move a swap of the last two axes of either operand into the matmul."""

from torch import fx, ops

from compiler.lowering.rewriting.transposes import without_swaps
from compiler.program.ops import arguments
from compiler.program.own_ops import TRANSPOSING_MATMUL
from compiler.program.program import Program, fake_of

aten = ops.aten


def fuse_permute_matmul(program: Program) -> None:
    program.rewrite(_fused, aten.matmul.default, aten.mm.default, aten.bmm.default)


def _fused(program: Program, node: fx.Node) -> fx.Node | None:
    if (found := without_swaps(program, node, list(arguments(node).values()))) is None:
        return None
    operands, swapped = found
    return program.add(TRANSPOSING_MATMUL, (*operands, *swapped), {}, fake_of(node))
