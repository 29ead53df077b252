"""The blockers that an edit took away, and those that it brought."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from compiler.graph.edits.edit import GraphEdit
from compiler.graph.lowered import Reason
from compiler.graph.snapshot import GETITEM, Node, short_op
from compiler.partition.result import Partition


class BlockerChange(NamedTuple):
    """The nodes of one op that block in only one of the two versions."""

    op: str
    nodes: tuple[Node, ...]
    reason: Reason
    total: int
    """How many nodes of this op block in that version."""
    is_in_both: bool
    """Whether the other version has these nodes too, though not as blockers."""

    @property
    def subject(self) -> str:
        """Such as ``lgamma``, or ``2 of 3 lgamma``."""
        part = f"{len(self.nodes):,} of {self.total:,} " if len(self.nodes) < self.total else ""
        return part + short_op(self.op)


def blocker_changes(
    old: Partition, new: Partition, edit: GraphEdit
) -> tuple[list[BlockerChange], list[BlockerChange]]:
    """Those that are gone, and those that are new."""
    kept = {edit.new_name(name) for name in (*edit.old.by_name, *edit.inlined)}

    def if_kept(name: str) -> str | None:
        return name if name in kept else None

    before, after = _roots(old, edit.new_name), _roots(new, if_kept)
    return list(_only_in(old, before, after)), list(_only_in(new, after, before))


def _roots(partition: Partition, follow: Callable[[str], str | None]) -> dict[str, set[str]]:
    """For each blocker, the new names of its exported nodes, as far as both versions have them."""
    nodes = (partition.snapshot[name] for name in partition.blockers)
    return {
        node.name: set(filter(None, map(follow, node.origin.nodes or (node.name,))))
        for node in nodes
        if node.op != GETITEM
    }


def _only_in(
    partition: Partition, own: dict[str, set[str]], other: dict[str, set[str]]
) -> Iterator[BlockerChange]:
    blocking = set().union(*other.values())
    by_op: dict[str, list[Node]] = defaultdict(list)
    for name in own:
        by_op[partition.snapshot[name].op].append(partition.snapshot[name])
    for op, nodes in by_op.items():
        if alone := [node for node in nodes if blocking.isdisjoint(own[node.name])]:
            reason, is_in_both = partition.reasons[alone[0].name], all(own[n.name] for n in alone)
            yield BlockerChange(op, tuple(alone), reason, len(nodes), is_in_both)
