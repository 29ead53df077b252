"""Finding the swaps of the last two axes that a product can do itself."""

from collections.abc import Sequence

from torch import fx

from compiler.lowering.rewriting.noops import axis_order
from compiler.program.fakes import size_of
from compiler.program.program import Program, fake_of


def without_swaps(
    program: Program, product: fx.Node, operands: Sequence[fx.Node]
) -> tuple[list[fx.Node], list[bool]] | None:
    """Each operand before its swap, and whether it had one; None if there is nothing to fuse."""
    swapped = [_swaps_last_axes(operand) for operand in operands]
    can_fuse = all(map(_is_matrix, operands))
    for operand, swaps in zip(operands, swapped):
        if swaps and can_fuse:
            if any(user is not product for user in operand.users):
                program.leave(operand, f"{product.name} now swaps by itself, but others read this.")
        elif why := _obstacle(operand, swaps):
            program.leave(operand, why)
            program.leave(product, why)
    if not (any(swapped) and can_fuse):
        return None
    return [x.all_input_nodes[0] if swap else x for x, swap in zip(operands, swapped)], swapped


def _obstacle(operand: fx.Node, swaps: bool) -> str:
    """Why an operand that reorders axes is not fused."""
    if swaps:
        return (
            "A product can swap axes only if both operands are non-empty floating-point matrices."
        )
    order = axis_order(operand) if operand.op == "call_function" else None
    if order is None or order == sorted(order):
        return ""
    return f"A product can swap only the last two axes, and {operand.name} has the order {order}."


def _swaps_last_axes(node: fx.Node) -> bool:
    order = axis_order(node) if node.op == "call_function" else None
    if order is None or (rank := len(order)) < 2:
        return False
    return order == [*range(rank - 2), rank - 1, rank - 2]


def _is_matrix(node: fx.Node) -> bool:
    """TensorRT's layer takes neither vectors, integers nor empty tensors."""
    fake = fake_of(node)
    return fake.dim() >= 2 and fake.is_floating_point() and 0 not in map(size_of, fake.shape)
