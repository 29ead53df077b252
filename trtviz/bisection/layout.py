"""What a search knows of the model without a trial: its modules, their repeats, and their costs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from compiler.base.text import listed
from compiler.graph.snapshot import GETITEM, Node
from compiler.partition.barriers import takes_barrier
from compiler.partition.costs import CostModel
from compiler.partition.pieces import Cutter
from compiler.protocol.bisecting import Fix, FixEntry, FixSetting
from trtviz.bisection.places import NodeSet, Places
from trtviz.bisection.strategies import Nodes

LOW_NOTES = ("fp16", "bf16")
NESTED_SHARE = 0.05
"""A module's op also means that op in the modules inside it, unless those cost more than this."""
NEGLIGIBLE_SHARE = 0.002


class Part(NamedTuple):
    """Nodes, or a pass, that a fix changes together. The search keeps or drops it whole."""

    setting: FixSetting
    names: Nodes


Draft = tuple[Part, ...]
"""A fix as the search holds it, before it is stated."""


class Layout:
    """With no ``cutter`` and ``costs``, no two nodes are alike, and a fix names each of them."""

    def __init__(self, cutter: Cutter | None = None, costs: CostModel | None = None) -> None:
        self._cutter, self._costs = cutter, costs
        ops = cutter.snapshot.ops if cutter else ()
        self._nodes = {n.name: n for n in ops if not n.is_inserted_cast and n.op != GETITEM}
        self._places = Places(list(self._nodes.values()))
        self._low = NodeSet(name for name, node in self._nodes.items() if node.note in LOW_NOTES)
        self.barrable = NodeSet(name for name, node in self._nodes.items() if takes_barrier(node))
        self._peers: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node in self._nodes.values():
            self._peers[self._role(node)].append(node.name)
        # A search is replayed many times over.
        self.stated, self.changed = cache(self._stated), cache(self._changed)
        self._kin = cache(self._kin_of)

    def share(self, names: Iterable[str]) -> float:
        """Of the model's FLOPs."""
        if self._costs is None or not self._costs.total_flops:
            return 0.0
        return sum(self._costs.flops.get(name, 0) for name in names) / self._costs.total_flops

    def bytes(self, names: Iterable[str]) -> int:
        return self._costs.bytes(names) if self._costs else 0

    def kin(self, name: str) -> Nodes:
        """The nodes of this one's op in its module, and in every repeat of that module."""
        return self._kin(self._role(self._nodes[name])) if name in self._nodes else (name,)

    def likes(self, name: str) -> Nodes:
        """Its kin, if its module is repeated."""
        peers = self._peers[self._role(self._nodes[name])] if name in self._nodes else ()
        return self.kin(name) if self.count_modules(peers) > 1 else (name,)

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
        return tuple(other for other in self._nodes if name in self._sources(other))

    def around(self, name: str, steps: int) -> Nodes:
        """A node, and those that are at most ``steps`` edges away."""
        near = {name}
        for _ in range(steps):
            readers = {other for other in self._nodes if near & self._sources(other)}
            near = near.union(readers, *map(self._sources, near & self._nodes.keys()))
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
        return self.barrable if setting == "barriers" else self._low

    def _role(self, node: Node) -> tuple[str, str]:
        return self._places.repeats_of(node), node.short_op

    def _kin_of(self, role: tuple[str, str]) -> Nodes:
        peers = NodeSet(self._peers[role])
        nested = self._places.covered(":".join(role)) - peers if role[0] else NodeSet()
        if self.share(nested) > max(self.share(peers), NESTED_SHARE):
            nested = NodeSet()
        return tuple(name for name in self._nodes if name in peers or name in nested)

    def _trail(self, name: str) -> Nodes:
        """The way down to a node. A module's own nodes stay together for one more level."""
        if name not in self._nodes:
            return ("",)
        node = self._nodes[name]
        path = self._places.starred(node.origin.module).split(".") if node.origin.module else ()
        return (*path, "", node.short_op)

    def _sources(self, name: str) -> set[str]:
        assert self._cutter is not None
        return set(map(self._cutter.head, self._cutter.sources(name)))
