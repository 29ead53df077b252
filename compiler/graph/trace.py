"""Following one node through the stages: what each pass made of it, or why it left it alone."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from compiler.graph.diff import node_line
from compiler.graph.lowered import Stage
from compiler.graph.snapshot import Node


class TraceStep(NamedTuple):
    stage: str
    nodes: list[Node] | None
    """What stands for the node after this stage; empty if it is gone, and None if as before."""
    left_alone: dict[str, str]
    """Why the pass did not rewrite some of them."""


def relatives(node: Node, nodes: Iterable[Node]) -> list[Node]:
    """Those that stand for any of the exported nodes that ``node`` stands for."""
    roots = {node.name, *node.origin.nodes}
    return [n for n in nodes if n.name in roots or not roots.isdisjoint(n.origin.nodes)]


def trace(node: Node, stages: Sequence[Stage]) -> Iterator[TraceStep]:
    """The stages that changed the node, or said why they did not."""
    found: list[Node] = []
    for stage in stages:
        before = found
        if stage.changed:
            found = relatives(node, stage.snapshot.nodes)
        is_new = _shown(found) != _shown(before)
        reasons = {n.name: stage.left_alone[n.name] for n in found if n.name in stage.left_alone}
        if is_new or reasons:
            yield TraceStep(stage.name, found if is_new else None, reasons)


def _shown(nodes: Iterable[Node]) -> list[tuple[str, str]]:
    return [(node_line(node), node.note) for node in nodes]
