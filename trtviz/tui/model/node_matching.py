"""Finding a node again in another stage."""

from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.trace import relatives


def counterpart(node: Node, snapshot: Snapshot) -> Node | None:
    """The node itself, else what it became or came from. Of several, the last: it has the value."""
    if node.name in snapshot:
        return snapshot[node.name]
    if node.note in snapshot:  # a layer's note names its node
        return snapshot[node.note]
    found = relatives(node, snapshot.nodes)
    exact = [other for other in found if other.note == node.name]
    return next(reversed(exact or found), None)
