"""What a map is of: a stage, a block, a node's neighbourhood, or the diff of two stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from compiler.base.errors import InputError, did_you_mean
from compiler.graph.bodies import blames
from compiler.graph.diff import Change, diff
from compiler.graph.laid_out import with_bodies_laid_out
from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.costs import CostModel
from compiler.partition.result import Block, Partition
from compiler.partition.stages import PARTITION_STAGES, is_block
from compiler.partition.views import partitioned_graph
from compiler.protocol.progress import Progress
from trtviz.compare import ModelComparison
from trtviz.session.session import Session

PREVIOUS = "previous"


@dataclass(frozen=True, eq=False)
class Subject:
    title: str
    snapshot: Snapshot
    nodes: tuple[Node, ...]
    """The operators to draw, in order. Other nodes show only where they touch these."""
    partition: Partition | None = None
    cost_model: CostModel | None = None
    changes: Mapping[str, Change] = field(default_factory=dict)
    centre: frozenset[str] = frozenset()
    is_model: bool = True
    """Whether the snapshot's outputs are the model's, as those of an engine's network are not."""
    expanded: tuple[str, ...] = ()
    """The modules to open, each named by its path or by the end of that."""
    since: ModelComparison | None = None
    """Given if the changes are those between two versions of the model."""
    holders: Mapping[str, str] = field(default_factory=dict)
    """For each node within a branch or a loop, the node of the model that holds it."""

    def expansions_around(self, path: str) -> tuple[str, ...]:
        """The expanded modules that are the one at ``path``, or hold it."""
        return tuple(name for name in self.expanded if f".{name}." in f".{path}.")

    def block_of(self, name: str) -> Block | None:
        return self.partition.block_of.get(self.holders.get(name, name)) if self.partition else None

    def reason(self, node: Node) -> Reason | None:
        return self.partition.reasons.get(node.name) if self.partition else None

    def look(self, node: Node) -> str:
        if self.changes:
            return self.changes[node.name].status
        outer = self.snapshot[self.holders[node.name]] if node.name in self.holders else node
        if reason := self.reason(outer):
            is_innocent = outer is not node and not blames(reason, node)
            return "stranded" if reason.code == "small_block" or is_innocent else "blocker"
        return "tensorrt" if self.partition else "plain"

    def link_look(self, source: str, target: str) -> str:
        """Whether a diff adds or removes this edge."""
        if not self.changes:
            return ""
        _, before, after = self.changes[target]
        was, stays = (node is not None and source in node.inputs for node in (before, after))
        if was == stays:
            return ""
        return "removed" if was else "added"


def stage_subject(session: Session, stage: str, progress: Progress) -> Subject:
    if stage in PARTITION_STAGES:
        partition = session.partition(progress=progress)
        snapshot, cost_model = (
            session.sizes().graph(partitioned_graph(partition)),
            CostModel(session.lowering(), session.ranges()),
        )
        return with_bodies(Subject("partition", snapshot, snapshot.ops, partition, cost_model))
    snapshot = session.snapshot(stage, progress)
    snapshot = session.sizes().graph(snapshot)
    if is_block(snapshot.name):
        return block_subject(stage_subject(session, "partitioned", progress), stage)
    graph = f"{stage} graph" if stage in ("exported", "lowered") else f"after {stage}"
    title = stage if "." in stage else graph
    return with_bodies(Subject(title, snapshot, snapshot.ops, is_model="." not in stage))


def with_bodies(whole: Subject) -> Subject:
    snapshot, holders = with_bodies_laid_out(whole.snapshot)
    return replace(whole, snapshot=snapshot, nodes=snapshot.ops, holders=holders)


def block_subject(whole: Subject, name: str) -> Subject:
    if whole.partition is None:
        raise InputError("Only the partitioned stage has blocks. Drop --stage or --block.")
    block = whole.partition.block(name)
    nodes = tuple(node for node in whole.snapshot.ops if whole.block_of(node.name) is block)
    return replace(whole, title=f"block {block.short_name}", nodes=nodes)


def neighbourhood(whole: Subject, name: str, radius: int) -> Subject:
    """What a node reads and what reads it, up to ``radius`` edges away."""
    snapshot, centre = whole.snapshot, _nodes_named(whole, name)
    near = _within(radius, centre, lambda at: snapshot[at].inputs)
    near |= _within(radius, centre, snapshot.users.__getitem__)
    nodes = tuple(node for node in whole.nodes if node.name in near)
    return replace(whole, title=f"{whole.title}, around {name}", nodes=nodes, centre=centre)


def expanding(whole: Subject, names: Sequence[str]) -> Subject:
    subject = replace(whole, expanded=tuple(names))
    paths = sorted({path for node in whole.nodes for path, _ in node.origin.modules if path})
    found = {name for path in paths for name in subject.expansions_around(path)}
    for name in names:
        if name not in found:
            hint = did_you_mean(name, paths) or " A box's tooltip has its module's path."
            raise InputError(f"There is no module {name!r} in this map.{hint}")
    return subject


def diff_subject(session: Session, old: str, new: str, progress: Progress) -> Subject:
    """Both graphs as one, in which a changed node has its old inputs as well as its new ones."""
    after = session.snapshot(new, progress)
    old = _stage_before(session, new, progress) if old == PREVIOUS else old
    sides = map(session.sizes().graph, (session.snapshot(old, progress), after))
    subject = _subject_of(diff(*sides), f"{old} → {new}", new)
    return replace(subject, is_model="." not in new)


def edit_subject(found: ModelComparison) -> Subject:
    """The exported graphs of two versions of a model as one."""
    title = f"changes since {found.old.name}"
    return replace(_subject_of(found.changes, title, "exported"), since=found)


def _subject_of(changes: Sequence[Change], title: str, stage: str) -> Subject:
    merged = sorted(map(_merged, changes), key=lambda node: node.kind == "output")
    snapshot = Snapshot(stage, tuple(merged))
    return Subject(title, snapshot, snapshot.ops, changes={c.node.name: c for c in changes})


def _stage_before(session: Session, stage: str, progress: Progress) -> str:
    """For the end of lowering, that is the start: the last pass alone is rarely what is meant."""
    names = [found.name for found in session.lowering_so_far(progress).stages]
    if stage in ("lowered", *PARTITION_STAGES):
        return names[0]
    if stage not in names[1:]:
        raise InputError(f"No stage comes before {stage}. Name the other one: --diff STAGE.")
    return names[names.index(stage) - 1]


def _merged(change: Change) -> Node:
    before, after = change.before, change.after
    if before is None or after is None:
        return change.node
    if change.status == "same" and before.inputs == after.inputs:
        return after
    inputs = tuple(dict.fromkeys(after.inputs + before.inputs))
    return after._replace(inputs=inputs, kind="op" if before.kind == "op" else after.kind)


def _nodes_named(subject: Subject, name: str) -> frozenset[str]:
    """The node so named, or else those that lowering made of the exported node so named."""
    if name in subject.snapshot:
        return frozenset([name])
    if made := frozenset(node.name for node in subject.nodes if name in node.origin.nodes):
        return made
    hint = did_you_mean(name, subject.snapshot.by_name) or " `trtviz show` lists them."
    raise InputError(f"There is no node {name!r} in this stage.{hint}")


def _within(radius: int, start: frozenset[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    found, edge = set(start), set(start)
    for _ in range(radius):
        if not (edge := {other for name in edge for other in step(name)} - found):
            break
        found |= edge
    return found
