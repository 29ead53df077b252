"""Two settings side by side: what differs, which nodes moved and why, what must be rebuilt."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from compiler.base.text import listed, percent, plural, scaled
from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Node, Snapshot, short_op
from compiler.partition.changes import Changes, changes_between, only_taken_by, pairs_by_name
from compiler.partition.costs import CostModel, SplitCost
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress, silent
from compiler.settings.options import Settings
from trtviz.session.session import Session

ComparedRow = tuple[str, str, str]
"""A label, and its value on each side."""


class Move(NamedTuple):
    """Nodes that only one side has in TensorRT, for one reason of the other side's."""

    ops: tuple[str, ...]
    nodes: tuple[str, ...]
    reason: Reason
    sources: tuple[str, ...]

    @property
    def title(self) -> str:
        ops = listed(map(short_op, self.ops))
        if self.reason.code == "small_block":
            return f"{plural(len(self.nodes), 'stranded node')}: {ops}"
        return (
            f"{ops} ×{len(self.nodes):,}" if len(self.ops) == 1 else f"{len(self.nodes):,}: {ops}"
        )


class Side(NamedTuple):
    partition: Partition
    cost: SplitCost
    only_here: list[Move]


class SettingsComparison(NamedTuple):
    first: Side
    second: Side
    changes: Changes
    """From the first to the second."""
    names: tuple[str, str] = ("A", "B")

    @property
    def by_exported_names(self) -> bool:
        return not pairs_by_name(self.first.partition, self.second.partition)

    @property
    def titles(self) -> tuple[str, str]:
        first, second = self.first.partition.settings, self.second.partition.settings
        return self.names if first.target == second.target else (first.target, second.target)

    @property
    def setting_rows(self) -> list[ComparedRow]:
        first, second = self.first.partition.settings, self.second.partition.settings
        differing = second.differences(first).items()
        return [(name, _text(getattr(first, name)), _text(value)) for name, value in differing]

    @property
    def figure_rows(self) -> list[ComparedRow]:
        pairs = zip(_figures(self.first), _figures(self.second))
        return [(label, first, second) for (label, first), (_, second) in pairs]

    @property
    def rebuilding(self) -> str:
        """What going from the first side to the second costs in builds."""
        first, second = self.titles
        stale, total = self.changes.to_build, self.changes.engines_after
        if not stale:
            return f"Going from {first} to {second} builds no engine."
        kept = f", and keeps {total - len(stale):,}" if total > len(stale) else ""
        names = listed((block.short_name for block in stale), 6)
        return (
            f"Going from {first} to {second} builds {plural(len(stale), 'engine')} ({names}){kept}."
        )


def compare_settings(
    session: Session, first: Settings, second: Settings, progress: Progress = silent
) -> SettingsComparison:
    old, new = (session.partition(settings, progress) for settings in (first, second))
    return SettingsComparison(
        _side(session, old, new), _side(session, new, old), changes_between(old, new)
    )


def loaded_like(settings: Settings, model: Settings) -> Settings:
    """``settings`` with the imports, program and inputs of ``model``, where it gives none."""
    given = settings.differences()
    return settings.replace(**{k: v for k, v in model.of("load") if k not in given})


def _side(session: Session, own: Partition, other: Partition) -> Side:
    cost_model = CostModel(session.lowering(own.settings), session.ranges(own.settings))
    named_in = other.snapshot if pairs_by_name(own, other) else session.exported.snapshot
    return Side(
        own, cost_model.split(own), list(_moves(only_taken_by(own, other), named_in, other))
    )


def _moves(taken: dict[str, str], named_in: Snapshot, other: Partition) -> Iterator[Move]:
    """The commonest cause comes first, and the stranded nodes last."""
    groups: dict[Reason, list[Node]] = defaultdict(list)
    for name, part in taken.items():
        reason = other.reasons[part]
        if reason.code == "small_block":
            reason = _stranded(other.settings.min_block_size)
        groups[reason].append(
            named_in.by_name.get(name) or other.snapshot[part]._replace(name=name)
        )
    for reason in sorted(groups, key=lambda r: (r.code == "small_block", -len(groups[r]))):
        nodes = groups[reason]
        ops = tuple(op for op, _ in Counter(node.op for node in nodes).most_common())
        sources = {frame.short: None for node in nodes if (frame := node.origin.source)}
        yield Move(ops, tuple(node.name for node in nodes), reason, tuple(sources))


def _stranded(minimum: int) -> Reason:
    message = f"Each is in a block of fewer than {minimum} compute nodes."
    return Reason("small_block", message, "Lower min_block_size, or mend what cuts the blocks off.")


def _figures(side: Side) -> Iterator[tuple[str, str]]:
    (nodes, _, placed, engines), cost = side.partition.summary, side.cost
    yield "engines", f"{engines:,}"
    yield "nodes in TensorRT", f"{placed:,} of {nodes:,} ({percent(placed, nodes)})"
    yield "FLOPs in TensorRT", percent(cost.flops_in_tensorrt, cost.flops)
    yield (
        "crossing",
        f"{plural(cost.crossing_tensors, 'tensor')}, {scaled(cost.crossing_bytes, 'B')}",
    )


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value in (None, "") else str(value)
