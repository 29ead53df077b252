"""Bring every library's way of quantizing to one form, and that form next to its product."""

from compiler.lowering.passes.quantization.casts import unify_casts
from compiler.lowering.passes.quantization.chosen_scales import unify_chosen_scales
from compiler.lowering.passes.quantization.integer_products import unify_integer_products
from compiler.lowering.passes.quantization.library_ops import unify_library_ops
from compiler.lowering.passes.quantization.nodes import quantizers
from compiler.lowering.passes.quantization.notes import describe
from compiler.lowering.passes.quantization.packed_products import unify_packed_products
from compiler.lowering.passes.quantization.precision import sum_levels_in_fp32
from compiler.lowering.passes.quantization.products import give_own_pairs, mark_fusions
from compiler.lowering.passes.quantization.weights import gather_weights
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.program import Program


def unify_quantization(program: Program) -> None:
    """It runs before constants are folded, which would turn quantized weights into floats."""
    unify_chosen_scales(program)
    unify_library_ops(program)
    unify_packed_products(program)
    unify_integer_products(program)
    unify_casts(program)
    if quantizers(program):
        compute_sizes(program)


def attach_quantization(program: Program) -> None:
    if quantizers(program):
        gather_weights(program)
        give_own_pairs(program)
        describe(program, mark_fusions(program))
        sum_levels_in_fp32(program)
