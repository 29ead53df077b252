"""The rows that a graph view shows: nodes, folds of nodes, or the lines of a diff."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from compiler.graph.diff import Status
from compiler.graph.snapshot import Node, Snapshot


class FoldGroup(NamedTuple):
    """What some nodes can fold into."""

    kind: str
    """``module``, ``repeat`` or ``block``."""
    title: str
    times: int = 1


class Fold(NamedTuple):
    group: FoldGroup
    nodes: list[Node]


class Edit(NamedTuple):
    """A line of a diff. In a unified diff, a changed node has one for each ``side``."""

    status: Status
    before: Node | None
    after: Node | None
    side: str
    """``before``, ``after`` or ``both``."""


class Gap(NamedTuple):
    """Unchanged nodes that a diff leaves out."""

    nodes: list[Node]


Row: TypeAlias = Node | Fold | Edit | Gap


def nodes_of(row: Row) -> Sequence[Node]:
    if isinstance(row, Node):
        return (row,)
    if isinstance(row, Edit):
        return [node for node in (row.after, row.before) if node][:1]
    return row.nodes


class Listing:
    def __init__(self, snapshot: Snapshot, rows: Sequence[Row], empty: str = "") -> None:
        """``empty`` says why there are no rows, and what to do next."""
        self.snapshot, self.rows, self.empty = snapshot, rows, empty

    @classmethod
    def of(cls, snapshot: Snapshot) -> Listing:
        """Every node but the weights."""
        return cls(snapshot, without_weights(snapshot.nodes))

    @cached_property
    def row_of(self) -> dict[str, int]:
        try:
            return {row.name: index for index, row in enumerate(self.rows)}  # type: ignore[union-attr]
        except AttributeError:  # not only nodes, which is the rarer and slower case
            return {n.name: index for index, row in enumerate(self.rows) for n in nodes_of(row)}

    @property
    def is_diff(self) -> bool:
        return bool(self.rows) and isinstance(self.rows[0], Edit | Gap)

    def sources(self, index: int) -> set[int]:
        row_of = self.row_of
        read = {row_of.get(name, index) for n in nodes_of(self.rows[index]) for name in n.inputs}
        return {source for source in read if source < index}

    def neighbours(self, node: Node) -> tuple[list[str], list[str]]:
        """The node's inputs, weights last, and its users."""
        if node.name not in self.snapshot:
            return [], []
        inputs = (self.snapshot[name] for name in self.snapshot[node.name].inputs)
        ordered = sorted(inputs, key=lambda source: source.kind == "weight")
        return [source.name for source in ordered], self.snapshot.users[node.name]


def without_weights(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.kind != "weight"]
