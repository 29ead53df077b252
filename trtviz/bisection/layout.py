"""What a search knows of the model without a trial: its modules, their repeats, and their costs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from typing import NamedTuple

from compiler.base.text import listed
from compiler.graph.bodies import every_graph, with_inner_ops
from compiler.graph.snapshot import GETITEM, Snapshot
from compiler.partition.barrier_search import BarrierSearch
from compiler.partition.barriers import takes_barrier
from compiler.partition.costs import CostModel, OptSizes
from compiler.partition.pieces import head_of
from compiler.partition.places import NodeSet, Places
from compiler.protocol.bisecting import Fix, FixEntry, FixSetting
from trtviz.bisection.strategies import Nodes

LOW_NOTES = ("fp16", "bf16")
NEGLIGIBLE_SHARE = 0.002


class Part(NamedTuple):
    """Nodes, or a pass, that a fix changes together. The search keeps or drops it whole."""

    setting: FixSetting
    names: Nodes


Draft = tuple[Part, ...]
"""A fix as the search holds it, before it is stated."""


class Layout:
    """With no ``graph`` and ``costs``, no two nodes are alike, and a fix names each of them."""

    def __init__(self, graph: Snapshot | None = None, costs: CostModel | None = None) -> None:
        self._graph, self._costs = graph, costs
        ops = with_inner_ops(graph.ops if graph else ())
        self._nodes = {n.name: n for n in ops if not n.is_inserted_cast and n.op != GETITEM}
        self._places = Places(list(self._nodes.values()))
        self._low = NodeSet(name for name, node in self._nodes.items() if node.note in LOW_NOTES)
        self._barrable = NodeSet(name for name, node in self._nodes.items() if takes_barrier(node))
        # A search is replayed many times over.
        self.stated, self.changed = cache(self._stated), cache(self._changed)
        self._kin = cache(lambda role: self._places.kin(role, self.share))

    @cached_property
    def barrier_search(self) -> BarrierSearch:
        return BarrierSearch(self._nodes.values(), self._costs or OptSizes({}))

    def share(self, names: Iterable[str]) -> float:
        """Of the model's FLOPs."""
        if self._costs is None or not self._costs.total_flops:
            return 0.0
        return sum(self._flops.get(name, 0) for name in names) / self._costs.total_flops

    def kin(self, name: str) -> Nodes:
        """The nodes of this one's op in its module, and in every repeat of that module."""
        return self._kin(self._places.role(self._nodes[name])) if name in self._nodes else (name,)

    def likes(self, name: str) -> Nodes:
        """Its kin, if its module is repeated."""
        node = self._nodes.get(name)
        peers = self._places.peers[self._places.role(node)] if node else ()
        return self.kin(name) if self.count_modules(peers) > 1 else (name,)

    def with_inner(self, name: str) -> Nodes:
        """A node, after those within it if it is a branch or a loop."""
        node = self._nodes.get(name)
        return tuple(part.name for part in with_inner_ops([node])) if node else (name,)

    def count_modules(self, names: Iterable[str]) -> int:
        return len({self._nodes[name].origin.module for name in names if name in self._nodes})

    def split(self, names: Nodes) -> list[Nodes]:
        """By the next level of modules, then by op, and last into the earlier and the later."""
        trails = {name: self._trail(name) for name in names}
        for depth in range(1, 1 + max(map(len, trails.values()))):
            groups: dict[Nodes, list[str]] = defaultdict(list)
            for name, trail in trails.items():
                groups[trail[:depth]].append(name)
            if len(groups) > 1:
                return list(map(tuple, groups.values()))
        return [half for half in (names[: len(names) // 2], names[len(names) // 2 :]) if half]

    def readers(self, name: str) -> Nodes:
        return tuple(other for other in self._nodes if name in self._sources[other])

    def around(self, name: str, steps: int) -> Nodes:
        """A node, and those that are at most ``steps`` edges away."""
        near = {name}
        for _ in range(steps):
            readers = {other for other in self._nodes if near & self._sources[other]}
            near = near.union(readers, *(self._sources.get(other, ()) for other in near))
        return tuple(other for other in self._nodes if other in near)

    def title(self, draft: Draft) -> str:
        return listed((entry.name for entry in self.stated(draft)), 2)

    def _changed(self, fix: Fix) -> Nodes:
        """The nodes that a fix's entries mean."""
        names: list[str] = []
        for setting, name in fix:
            if setting == "fp32_modules" or (setting == "barriers" and ":" in name):
                names += sorted(self._places.covered(name) & self._open_to(setting))
            else:
                names.append(name)
        return tuple(dict.fromkeys(names))

    def _stated(self, draft: Draft) -> Fix:
        """The entries of the settings: by module and op where that is shorter, or was asked for."""
        by_module = any(part.setting == "fp32_modules" for part in draft)
        wanted: dict[FixSetting, dict[str, None]] = defaultdict(dict)
        for setting, names in draft:
            wanted["fp32_nodes" if setting == "fp32_modules" else setting] |= dict.fromkeys(names)
        return tuple(e for s, names in wanted.items() for e in self._entries(s, names, by_module))

    def _entries(self, setting: FixSetting, names: Collection[str], by_module: bool) -> Fix:
        if setting not in ("fp32_nodes", "barriers"):
            return tuple(FixEntry(setting, name) for name in names)
        is_barrier, open_to = setting == "barriers", self._open_to(setting)
        is_loose = by_module and not is_barrier

        def may_add(others: NodeSet) -> bool:
            changed = others & open_to
            return self.share(changed) <= NEGLIGIBLE_SHARE if is_loose else not changed

        places, left = self._places.stated(
            NodeSet(names), may_add, by_op=is_barrier, always=is_loose
        )
        return (
            *(FixEntry("barriers" if is_barrier else "fp32_modules", place) for place in places),
            *(FixEntry(setting, name) for name in names if name in left),
        )

    def _open_to(self, setting: FixSetting) -> NodeSet:
        """The nodes on which a setting has an effect."""
        return self._barrable if setting == "barriers" else self._low

    def _trail(self, name: str) -> Nodes:
        """The way down to a node. A module's own nodes stay together for one more level."""
        if name not in self._nodes:
            return ("",)
        node = self._nodes[name]
        path = self._places.starred(node.origin.module).split(".") if node.origin.module else ()
        return (*path, "", node.short_op)

    @cached_property
    def _flops(self) -> dict[str, int]:
        """A product in a body has its own, which its holder's leave out."""
        assert self._costs is not None
        return {part.node.name: part.flops for part in self._costs.work}

    @cached_property
    def _sources(self) -> dict[str, set[str]]:
        """The nodes that each node reads, within its own graph."""
        sources = {}
        for graph in every_graph(self._graph) if self._graph else ():
            for node in graph.ops:
                read = (head_of(graph, name) for name in node.inputs)
                sources[node.name] = {name for name in read if graph[name].kind == "op"}
        return sources
