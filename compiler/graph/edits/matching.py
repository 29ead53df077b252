"""Which node of one version of a graph is which of the next.

Modules and weights are paired first. Then matches spread along the edges, from the inputs and from
the output. What they do not reach is paired by its order. Each step asks less than the one before.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from compiler.graph.edits.alignment import align
from compiler.graph.edits.modules import ModuleTree, match_modules
from compiler.graph.edits.traits import Traits, has_own_path, path_of, slots_of
from compiler.graph.snapshot import Node, Snapshot

MOST_SWEEPS = 4


class Side(NamedTuple):
    """One version of a graph."""

    snapshot: Snapshot
    traits: Mapping[str, Traits]
    marks: Mapping[str, str]
    """For each weight's path, a text that differs whenever its content does."""


class Matching(NamedTuple):
    nodes: dict[str, str]
    """The new name of each old node that is still there."""
    paths: dict[str, str]
    """The same for the paths of modules and weights."""


class _Print(NamedTuple):
    """All that a node is told by. The module is by its path in the new version, if it has one."""

    op: str
    literals: int
    module: str | None
    value: int
    code: str


Key = Callable[[_Print], Hashable]


def _exact(node: _Print) -> Hashable:
    return node


def _same_call_and_module(node: _Print) -> Hashable:
    return node.op, node.literals, node.module


def _same_call(node: _Print) -> Hashable:
    return node.op, node.literals


def _same_op(node: _Print) -> Hashable:
    return node.op


def match_inputs(old: Snapshot, new: Snapshot, known: Mapping[str, str]) -> dict[str, str]:
    """The inputs that ``known`` pairs, and the others by their order."""
    before, after = ([n.name for n in g.nodes if n.kind == "input"] for g in (old, new))
    pairs = {name: known[name] for name in before if known.get(name) in after}
    taken = set(pairs.values())
    others = (n for n in before if n not in pairs), (n for n in after if n not in taken)
    return pairs | dict(zip(*others))


def match_nodes(old: Side, new: Side, inputs: Mapping[str, str]) -> Matching:
    paths = match_modules(*(ModuleTree(s.snapshot.nodes, s.traits, s.marks) for s in (old, new)))
    matcher = _Matcher(old, new, paths)
    matcher.pair_all([*inputs.items(), (old.snapshot.output.name, new.snapshot.output.name)])
    matcher.pair_all(_weights(old.snapshot, new.snapshot, paths))
    matcher.spread(_exact)
    matcher.pair_unique(_exact)
    matcher.spread(_exact)
    matcher.spread(_same_call_and_module)
    matcher.pair_in_order(within_modules=True)
    matcher.spread(_same_call)
    matcher.pair_in_order(within_modules=False)
    matcher.pair_unique(_same_call_and_module)
    matcher.spread(_same_op)
    return Matching(matcher.forward, paths)


def _weights(old: Snapshot, new: Snapshot, paths: Mapping[str, str]) -> list[tuple[str, str]]:
    before, after = (
        {path_of(n): n.name for n in graph.nodes if n.kind == "weight" and has_own_path(n)}
        for graph in (old, new)
    )
    return [(name, after[paths[path]]) for path, name in before.items() if paths.get(path) in after]


class _Matcher:
    def __init__(self, old: Side, new: Side, paths: Mapping[str, str]) -> None:
        self.old, self.new = old.snapshot, new.snapshot
        self.forward: dict[str, str] = {}
        self.taken: set[str] = set()
        self._old_prints, self._new_prints = _prints(old, paths.get), _prints(new, str)
        self._old_slots, self._new_slots = (
            {node.name: slots_of(node) for node in graph.nodes} for graph in (self.old, self.new)
        )

    def pair_all(self, pairs: Iterable[tuple[str, str]]) -> None:
        for before, after in pairs:
            self.forward[before] = after
            self.taken.add(after)

    def spread(self, key: Key) -> None:
        """Nodes that cannot be told apart are left to their users, which have the first say."""
        for _ in range(MOST_SWEEPS):
            count = len(self.forward)
            self._pair_users(key, guess=False)
            self._pair_inputs(key)
            if len(self.forward) == count:
                break
        self._pair_users(key, guess=True)
        self._pair_inputs(key)

    def pair_unique(self, key: Key) -> None:
        before, after = defaultdict(list), defaultdict(list)
        for name in self._free_old():
            before[key(self._old_prints[name])].append(name)
        for name in self._free_new():
            after[key(self._new_prints[name])].append(name)
        lone = (k for k, names in before.items() if len(names) == len(after[k]) == 1)
        self.pair_all((before[k][0], after[k][0]) for k in lone)

    def pair_in_order(self, within_modules: bool) -> None:
        """Pair the nodes that follow the same matched node in both versions."""

        def score(before: str, after: str) -> float:
            a, b = self._old_prints[before], self._new_prints[after]
            if a.op != b.op or (within_modules and a.module != b.module):
                return 0
            return 1 + 2 * (a.literals == b.literals) + (a.code == b.code) + (a.value == b.value)

        later = _gaps(self.new, {name: name for name in self.taken})
        for start, names in _gaps(self.old, self.forward).items():
            self.pair_all(align(names, later.get(start, ()), score))

    def _free_old(self) -> list[str]:
        return [node.name for node in self.old.ops if node.name not in self.forward]

    def _free_new(self) -> list[str]:
        return [node.name for node in self.new.ops if node.name not in self.taken]

    def _pair_users(self, key: Key, guess: bool) -> None:
        """Pair nodes all of whose inputs are paired. A weight without a partner fits any."""
        waiting = defaultdict(list)
        for name in reversed(self._free_new()):
            reads = tuple(
                source if source in self.taken or self.new[source].kind != "weight" else None
                for source in self._new_slots[name]
            )
            waiting[key(self._new_prints[name]), reads].append(name)
        for name in self._free_old() if waiting else ():
            reads = tuple(
                self.forward.get(source, None if self.old[source].kind == "weight" else "")
                for source in self._old_slots[name]
            )
            found = waiting.get((key(self._old_prints[name]), reads), [])
            if len(found) == 1 or (found and guess):
                self.pair_all([(name, found.pop())])

    def _pair_inputs(self, key: Key) -> None:
        """Pair the nodes that two paired nodes read by the same argument."""
        for user in reversed(self.old.nodes):
            if user.name not in self.forward:
                continue
            slots = self._old_slots[user.name], self._new_slots[self.forward[user.name]]
            for before, after in zip(*slots) if len(slots[0]) == len(slots[1]) else ():
                is_free = before not in self.forward and after not in self.taken
                if is_free and self._are_alike(before, after, key):
                    self.pair_all([(before, after)])

    def _are_alike(self, before: str, after: str, key: Key) -> bool:
        kinds = self.old[before].kind, self.new[after].kind
        if kinds == ("op", "op"):
            return key(self._old_prints[before]) == key(self._new_prints[after])
        return kinds == ("weight", "weight")


def _prints(side: Side, module: Callable[[str], str | None]) -> dict[str, _Print]:
    def described(node: Node) -> _Print:
        op, literals, value, code = side.traits[node.name]
        return _Print(op, literals, module(node.origin.module), value, code)

    return {node.name: described(node) for node in side.snapshot.ops}


def _gaps(graph: Snapshot, matched: Mapping[str, str]) -> dict[str, list[str]]:
    """The unmatched ops, by the new name of the last matched op before them."""
    gaps, start = defaultdict(list), ""
    for node in graph.ops:
        if node.name in matched:
            start = matched[node.name]
        else:
            gaps[start].append(node.name)
    return gaps
