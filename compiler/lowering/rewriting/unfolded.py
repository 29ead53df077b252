"""Telling why a node that reads only constants was not folded."""

from collections.abc import Container

from torch import Tensor, fx

from compiler.lowering.rewriting.constants import obstacle_to_folding
from compiler.lowering.rewriting.noops import is_assert
from compiler.program.fakes import value_of
from compiler.program.program import Program, fake_of


def explain_unfolded(program: Program, folded: Container[fx.Node]) -> None:
    """Only the first node of a chain gets a reason. Those after it read what is no constant."""
    for node in program.ops:
        tensors = [x for x in node.all_input_nodes if isinstance(fake_of(x), (Tensor, tuple, list))]
        states = [x for x in tensors if x.op == "placeholder" and "weight" in x.meta]
        is_constant = all(x.op == "get_attr" or x in folded or x in states for x in tensors)
        if node in folded or not is_constant or is_assert(node) or _is_arithmetic_on_sizes(node):
            continue
        if states:
            program.leave(node, f"It reads {states[0].name}, which the model writes.")
        elif len(tensors) < len(node.all_input_nodes):
            program.leave(node, "It depends on a size that is known only when the model runs.")
        else:
            repeats = "It repeats a smaller constant, which takes less room in the engine."
            program.leave(node, obstacle_to_folding(node) or repeats)


def _is_arithmetic_on_sizes(node: fx.Node) -> bool:
    return value_of(fake_of(node)).kind in ("int", "float", "bool")
