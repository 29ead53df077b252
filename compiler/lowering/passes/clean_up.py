"""Drop what does nothing."""

from torch import fx, ops

from compiler.program.ops import is_pure
from compiler.program.program import Program, is_op

aten = ops.aten


def clean_up(program: Program) -> None:
    program.rewrite(_input_itself, aten.alias, aten.detach, aten.dropout, aten.contiguous)
    for node in reversed(program.graph.nodes):
        if not node.users and (is_pure(node) or is_op(node, aten._assert_tensor_metadata)):
            program.graph.erase_node(node)


def _input_itself(program: Program, node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]
