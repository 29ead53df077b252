"""Put ops that have several spellings into the one that converts best, and drop dtype queries."""

from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.rewriting.building import reshape, same_shape
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.fakes import size_of
from compiler.program.grouped_product import GROUPED_PRODUCT
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten
_QUERIES = (
    "promote_types result_type can_cast is_floating_point is_complex is_signed is_conj is_neg "
    "is_inference is_same_size"
)
QUERIES = [f"aten.{name}" for name in _QUERIES.split()]
"""Export has already written their answers into the nodes that need them."""
GROUPED_PRODUCTS = ("aten._grouped_mm", "transformers.grouped_mm_fallback")


def simplify_ops(program: Program) -> None:
    program.rewrite(_drop_query, *QUERIES)
    program.rewrite(_grouped_product, *GROUPED_PRODUCTS)
    program.rewrite(_add_rows, aten.scatter_add.default)
    program.rewrite(_plain_check, "higher_order.with_effects")
    compute_sizes(program)


def _drop_query(program: Program, node: fx.Node) -> list[fx.Node] | None:
    """An empty list of results replaces a node that nothing reads."""
    return None if node.users else []


def _plain_check(program: Program, node: fx.Node) -> list[Any] | None:
    """``run_decompositions`` wraps the check for a singular matrix. Bare, it is kept too."""
    token, op, *args = node.args
    if op is not aten._linalg_check_errors.default:
        return None
    program.add(op, args, dict(node.kwargs), None)
    return [token, None]


def _grouped_product(program: Program, node: fx.Node) -> fx.Node | None:
    x, matrices, ends, *options = arguments(node).values()
    if any(option not in (None, fake_of(x).dtype) for option in options):
        return None
    ranks = fake_of(x).dim(), fake_of(matrices).dim()
    if ranks == (3, 3) and ends is None:
        return program.add(aten.bmm.default, (x, matrices), {}, fake_of(node))
    if ranks == (2, 3):
        return program.add(GROUPED_PRODUCT, (x, matrices, ends), {}, fake_of(node))
    return None


def _add_rows(program: Program, node: fx.Node) -> fx.Node | None:
    """Graph networks expand one index for each edge over all features. That is an ``index_add``."""
    x, dim, index, source = arguments(node).values()
    if not is_op(index, aten.expand, aten.expand_as, aten.broadcast_to):
        return None
    vector, shape = index.args[0], fake_of(index).shape
    if fake_of(vector).dim() != len(shape) or len(shape) < 2:
        return None

    def others(tensor: fx.Node) -> list[torch.types.IntLikeType]:
        return [n for axis, n in enumerate(fake_of(tensor).shape) if axis != dim % len(shape)]

    is_vector = all(size_of(n) == 1 for n in others(vector))
    is_vector &= same_shape([fake_of(vector).shape[dim]], [shape[dim]])
    is_whole = same_shape(shape, fake_of(source).shape) and same_shape(others(x), others(index))
    if not (is_vector and is_whole):
        return None
    rows = reshape(program, vector, [shape[dim]])
    return program.add(aten.index_add.default, (x, dim, rows, source), {}, fake_of(node))
