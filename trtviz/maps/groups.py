"""Which nodes share a box, at each level of detail."""

from collections.abc import Hashable
from itertools import groupby
from typing import Literal, NamedTuple

from compiler.graph.snapshot import Node
from trtviz.maps.drawing import Cluster
from trtviz.maps.subject import Subject


class BoxGroup(NamedTuple):
    kind: Literal["nodes", "module", "block"]
    nodes: tuple[Node, ...]
    module: tuple[str, str] = ("", "")
    """The path and class of the module that the nodes are in."""
    pair: tuple[Node, ...] = ()
    """The nodes of the later instances of a repeat, for which this group also stands."""
    frames: tuple[Cluster, ...] = ()
    label: str = ""
    """The module's path, less what the frames around the box have said."""

    @property
    def key(self) -> str:
        return self.nodes[0].name

    @property
    def members(self) -> tuple[Node, ...]:
        return self.nodes + self.pair


def by_node(subject: Subject) -> list[BoxGroup]:
    """In a diff, unchanged nodes that do not touch a change share a box with their like."""
    if not subject.changes or subject.centre:
        return [BoxGroup("nodes", (node,)) for node in subject.nodes]
    changed = {node.name for node in subject.nodes if subject.look(node) != "same"}
    snapshot = subject.snapshot
    context = (other for n in changed for other in (*snapshot[n].inputs, *snapshot.users[n]))
    shown = changed.union(context)
    runs = groupby(subject.nodes, lambda node: node.name in shown and node.name)
    return [BoxGroup("nodes", tuple(nodes)) for _, nodes in runs]


def by_side(subject: Subject) -> list[BoxGroup]:
    """Runs of nodes that may share a box: of one block, reason, and status in a diff."""
    runs = groupby(subject.nodes, lambda node: _side(subject, node))
    return [BoxGroup("module", tuple(nodes)) for _, nodes in runs]


def by_block(subject: Subject) -> list[BoxGroup]:
    runs = groupby(subject.nodes, lambda node: _block_name(subject, node))
    return [BoxGroup("block", tuple(nodes)) for _, nodes in runs]


def _side(subject: Subject, node: Node) -> Hashable:
    reason = subject.reason(node)
    cause = reason and (reason.code if reason.code == "small_block" else reason.message)
    status = subject.look(node) if subject.changes else ""
    return _block_name(subject, node), cause, status


def _block_name(subject: Subject, node: Node) -> str:
    block = subject.block_of(node.name)
    return block.name if block else ""
