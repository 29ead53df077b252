"""The node that stands for a graph break, where ``torch.compile``'s graphs are one model.

All that the next graph takes goes through it, and it waits for all that the last one gave. No
converter takes it, so every partitioner splits the model there, as dynamo did.
"""

from compiler.graph.lowered import Reason
from compiler.graph.snapshot import GETITEM, Node, Snapshot

GRAPH_BREAK = "trtviz.graph_break.default"
ARGUMENTS = ("values", "after", "reason", "remedy")


def break_reason(node: Node) -> Reason:
    given = dict(zip(ARGUMENTS, node.args)) | dict(node.kwargs)
    return Reason("graph_break", str(given.get("reason", "")), str(given.get("remedy", "")))


def break_place(node: Node) -> str:
    """What tells one break from another. It is empty for any other node."""
    return str(node.origin.source or "") if node.op == GRAPH_BREAK else ""


def break_nodes(graph: Snapshot) -> set[str]:
    """The breaks, and the nodes that unpack their results. None is an op of the model."""
    breaks = [node.name for node in graph.ops if node.op == GRAPH_BREAK]
    users = (user for name in breaks for user in graph.users[name])
    return {*breaks, *(user for user in users if graph[user].op == GETITEM)}
