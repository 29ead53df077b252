"""The stages that the browser steps through, each made when it is first shown."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from compiler.base.errors import InputError
from compiler.graph.diff import Change, diff
from compiler.graph.lowered import Stage
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.result import Partition
from compiler.partition.stages import (
    EXPORTED,
    PARTITIONED,
    is_block,
    is_layers,
    partition_graph,
    previous_stage,
)
from trtviz.session.session import Session
from trtviz.tui.model.listing import without_weights
from trtviz.tui.model.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Page:
    name: str
    snapshot: Snapshot
    """For looking nodes up. ``nodes`` may be in another order."""
    nodes: tuple[Node, ...]
    partition: Partition | None = None
    """Given if the nodes have a place in it."""
    excuse: str = ""
    """Why there are no nodes yet."""

    @classmethod
    def of(cls, name: str, snapshot: Snapshot, partition: Partition | None = None) -> Page:
        return cls(name, snapshot, snapshot.nodes, partition)

    @classmethod
    def empty(cls, name: str, excuse: str) -> Page:
        return cls(name, Snapshot(name, ()), (), excuse=excuse)

    @cached_property
    def shown(self) -> list[Node]:
        return without_weights(self.nodes)

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.nodes)}


class Pages:
    """The stages of one partition, or those up to a failed pass, or only the exported graph."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.partition = workspace, workspace.partition
        session = workspace.session
        lowering = workspace.lowering or session.stopped()
        self.failure = lowering.failure if lowering else None
        exported = Stage(EXPORTED, session.exported.snapshot)
        self.passes = {stage.name: stage for stage in (lowering.stages if lowering else [exported])}
        self.names = session.stage_names() if self.partition else list(self.passes)
        self.sizes = sizes_of(session)
        self._pages: dict[str, Page] = {}
        self._changes: dict[str, list[Change]] = {}

    def get(self, name: str) -> Page | None:
        """None for a block's layers, until the worker has given them to ``add``."""
        if name not in self._pages and (page := self._make(name)):
            self._pages[name] = page
        return self._pages.get(name)

    def add(self, page: Page) -> None:
        self._pages[page.name] = page

    def previous(self, name: str) -> str:
        """The stage that this one is compared with."""
        return previous_stage(name, self.names)

    def changes(self, name: str) -> list[Change] | None:
        """None while either side is still to be fetched."""
        before, after = self.get(self.previous(name)), self.get(name)
        if name not in self._changes and before and after:
            self._changes[name] = self._compare(before, after)
        return self._changes.get(name)

    def _compare(self, before: Page, after: Page) -> list[Change]:
        if before.snapshot.nodes is after.snapshot.nodes:
            return []
        if is_layers(after.name):
            return _conversion(before.snapshot, after.snapshot)
        if is_block(after.name):  # the rest of the model was not removed
            nodes = tuple(before.snapshot[node.name] for node in after.nodes)
            return diff(Snapshot(before.name, nodes), after.snapshot)
        return diff(before.snapshot, after.snapshot)

    def _make(self, name: str) -> Page | None:
        partition = self.partition
        if name in self.passes:
            previous, stage = self.previous(name), self.passes[name]
            if previous != name and self.passes[previous].snapshot.nodes is stage.snapshot.nodes:
                return self.get(previous)  # with the indexes that it has made
            return Page.of(name, self.sizes.graph(stage.snapshot))
        if partition is None or is_layers(name):
            return None
        graph = self.sizes.graph(partition_graph(partition, name))
        snapshot = self.sizes.graph(partition.snapshot) if name == PARTITIONED else graph
        return Page(name, snapshot, graph.nodes, partition)


def sizes_of(session: Session) -> SizeNames:
    """A name for an axis that the model lacks is reported once, by partitioning."""
    try:
        return session.sizes()
    except InputError:
        return session.sizes(session.settings.replace(size_names=()))


def _conversion(before: Snapshot, layers: Snapshot) -> list[Change]:
    """Each node, followed by the layers that were made for it."""
    made: dict[str, list[Change]] = {}
    for layer in layers.nodes:
        if layer.kind in ("op", "weight"):
            made.setdefault(layer.note, []).append(Change("added", None, layer))
    changes = []
    for node in before.nodes:
        if node.kind in ("op", "weight"):
            changes += [Change("removed", node, None), *made.pop(node.name, ())]
    return changes + [change for rest in made.values() for change in rest]
