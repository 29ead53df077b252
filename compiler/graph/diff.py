"""What changed between two snapshots. Nodes keep their names through passes, so names pair them."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from compiler.graph.snapshot import Node, Snapshot

Status = Literal["same", "added", "removed", "changed"]


class Change(NamedTuple):
    status: Status
    before: Node | None
    after: Node | None

    @property
    def node(self) -> Node:
        node = self.after or self.before
        assert node is not None
        return node


def diff(before: Snapshot, after: Snapshot) -> list[Change]:
    """Every node of either graph, in the order of ``after``. A removed node stays where it was."""
    removed: dict[str | None, list[Change]] = {None: []}
    anchor = None
    for node in before.nodes:
        if node.name in after:
            anchor = node.name
        else:
            removed.setdefault(anchor, []).append(Change("removed", node, None))
    changes, old = removed[None], before.by_name
    for node in after.nodes:
        previous = old.get(node.name)
        status: Status = (
            "added" if previous is None else "same" if _same(previous, node) else "changed"
        )
        changes.append(Change(status, previous, node))
        changes += removed.get(node.name, ())
    return changes


def tally(changes: Iterable[Change]) -> Counter[Status]:
    return Counter(change.status for change in changes)


def node_line(node: Node) -> str:
    """A node as one line of text."""
    typed = f"{node.name}: {node.value}" if str(node.value) else node.name
    return node.call if node.kind == "output" else f"{typed} = {node.call}"


def _same(old: Node, new: Node) -> bool:
    """By their text, since to Python 1 equals 1.0 and True, and NaN does not equal itself."""
    if old is new:
        return True
    return (old.kind, node_line(old), old.bodies) == (new.kind, node_line(new), new.bodies)
