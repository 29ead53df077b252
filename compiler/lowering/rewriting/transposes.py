"""Finding the swaps of the last two axes that a product can do itself."""

from collections.abc import Sequence

from torch import fx

from compiler.lowering.rewriting.noops import axis_order
from compiler.program.fakes import size_of
from compiler.program.program import fake_of


def without_swaps(operands: Sequence[fx.Node]) -> tuple[list[fx.Node], list[bool]] | None:
    """Each operand before its swap, and whether it had one; None if there is nothing to fuse."""
    swapped = [_swaps_last_axes(operand) for operand in operands]
    if not any(swapped) or not all(map(_is_matrix, operands)):
        return None
    return [x.all_input_nodes[0] if swap else x for x, swap in zip(operands, swapped)], swapped


def _swaps_last_axes(node: fx.Node) -> bool:
    order = axis_order(node) if node.op == "call_function" else None
    if order is None or (rank := len(order)) < 2:
        return False
    return order == [*range(rank - 2), rank - 1, rank - 2]


def _is_matrix(node: fx.Node) -> bool:
    """TensorRT's layer takes neither vectors, integers nor empty tensors."""
    fake = fake_of(node)
    return fake.dim() >= 2 and fake.is_floating_point() and 0 not in map(size_of, fake.shape)
