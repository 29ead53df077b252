"""The order in which to add a residual block's two branches, when both end in a convolution.

TensorRT fuses the sum into the convolution that was added last. If that is the shortcut, it runs
straight after the other and reads its result too early, and mending that takes one kernel more.
If the shortcut comes first, TensorRT mostly runs it beside the long branch, which is safe.
"""

from collections.abc import Sequence
from typing import Any

from torch import fx

from compiler.program.program import is_op

CONVOLUTIONS = ("aten.conv1d", "aten.conv2d", "aten.conv3d", "aten.convolution")


def shortcuts_first(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """The nodes, with each shortcut straight after the last of them that it reads."""
    places = {node: index for index, node in enumerate(nodes)}

    def ready_after(node: fx.Node) -> int:
        return max(places.get(source, -1) for source in node.all_input_nodes)

    def ends_a_branch(operand: Any) -> bool:
        return operand in places and is_op(operand, *CONVOLUTIONS) and len(operand.users) == 1

    sums = (node.all_input_nodes for node in nodes if is_op(node, "aten.add.Tensor"))
    pairs = (ends for ends in sums if len(ends) == 2 and all(map(ends_a_branch, ends)))
    shortcuts = (min(pair, key=ready_after) for pair in pairs)
    moved = {shortcut: ready_after(shortcut) + 0.5 for shortcut in shortcuts}
    return sorted(nodes, key=lambda node: moved.get(node, places[node]))
