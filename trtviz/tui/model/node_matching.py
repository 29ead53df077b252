"""Finding a node again in another stage."""

from collections.abc import Iterable

from compiler.graph.snapshot import Node, Snapshot


def counterpart(node: Node, snapshot: Snapshot) -> Node | None:
    """The node itself, else what it became or came from. Of several, the last: it has the value."""
    if node.name in snapshot:
        return snapshot[node.name]
    if node.note in snapshot:  # a layer's note names its node
        return snapshot[node.note]
    found = relatives(node, snapshot.nodes)
    exact = [other for other in found if other.note == node.name]
    return next(reversed(exact or found), None)


def relatives(node: Node, nodes: Iterable[Node]) -> list[Node]:
    """Those that stand for any of the exported nodes that ``node`` stands for."""
    roots = {node.name, *node.origin.nodes}
    return [n for n in nodes if n.name in roots or not roots.isdisjoint(n.origin.nodes)]
