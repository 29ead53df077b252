"""Grouping and naming nodes by their modules and ops, as ``GLOB`` or ``GLOB:OP``. No torch."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from compiler.graph.origin import INSIDE_TORCH
from compiler.graph.snapshot import Node, short_op
from compiler.partition.matching import module_names, split_place

NodeSet = frozenset[str]
EVERYWHERE = "*"
FEW = 4
"""So few nodes of one module are clearer by their names."""
NESTED_SHARE = 0.05
"""A module's op also means that op in the modules inside it, unless those cost more than this."""
Role = tuple[str, str]
"""A module in all its repeats, and an op."""


class Places:
    """What ``PlaceMatcher`` tells of one node, as an index of all of them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._inside: dict[str, set[str]] = defaultdict(set)
        self._of_op: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            for name in module_names(node.origin.modules):
                self._inside[name].add(node.name)
            for op in (node.op, *node.origin.ops):
                self._of_op[short_op(op).lower()].add(node.name)
        self._classes = dict(module for node in nodes for module in node.origin.modules)
        self._instances = Counter(self._classes.values())
        self._matched = {EVERYWHERE: frozenset(node.name for node in nodes)}
        self.peers: dict[Role, list[str]] = defaultdict(list)
        for node in nodes:
            self.peers[self.role(node)].append(node.name)

    def role(self, node: Node) -> Role:
        return self.repeats_of(node), node.short_op

    def kin(self, role: Role, share: Callable[[NodeSet], float]) -> tuple[str, ...]:
        """The nodes that are changed together. ``share`` gives their part of the whole cost."""
        peers = NodeSet(self.peers[role])
        nested = self.covered(":".join(role)) - peers if role[0] else NodeSet()
        if share(nested) > max(share(peers), NESTED_SHARE):
            nested = NodeSet()
        return tuple(node.name for node in self._nodes if node.name in peers or node.name in nested)

    def covered(self, place: str) -> NodeSet:
        glob, op = split_place(place)
        if glob not in self._matched:
            names = fnmatch.filter(self._inside, glob) if "*" in glob else [glob]
            self._matched[glob] = NodeSet().union(*(self._inside.get(name, ()) for name in names))
        return self._matched[glob] & self._of_op[op] if op else self._matched[glob]

    def repeats_of(self, node: Node) -> str:
        """A glob for the node's own module, wherever the model repeats it. Empty for the model.

        One of torch's own classes, such as ``Linear``, does too many jobs to stand for one.
        """
        if not node.origin.module:
            return ""
        (path, kind), frames = node.origin.modules[-1], node.origin.frames
        is_users = bool(frames) and not INSIDE_TORCH.search(frames[-1].file)
        return kind if is_users and self._instances[kind] > 1 else self.starred(path)

    def starred(self, path: str) -> str:
        """The path with ``*`` for each number in a list whose members are of one class."""
        parts = path.split(".")
        prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
        return ".".join("*" if p in self._repeated else part for p, part in zip(prefixes, parts))

    def stated(
        self, wanted: NodeSet, may_add: Callable[[NodeSet], bool], *, by_op: bool, always: bool
    ) -> tuple[list[str], NodeSet]:
        """Few places that cover ``wanted``, and the nodes that are left to be named.

        ``may_add`` tells whether other nodes may be covered too. ``by_op`` gives each place an op.
        Unless ``always``, a few nodes of one module are left to be named.
        """
        offered = {
            place: None
            for node in self._nodes
            if node.name in wanted
            for place in self._around(node)
        }
        covers = {place: self.covered(place) for place in offered if ":" in place or not by_op}
        covers = {place: nodes for place, nodes in covers.items() if may_add(nodes - wanted)}
        places, left = list[str](), wanted
        while covers := {
            p: c for p, c in covers.items() if len(c & left) >= self._least(p, always)
        }:
            places.append(min(covers, key=lambda p: (-len(covers[p] & left), *self._vagueness(p))))
            left -= covers[places[-1]]
        return places, left

    def _around(self, node: Node) -> Iterator[str]:
        """The places that hold a node. A class or a glob is one only if it has several modules."""
        globs = {EVERYWHERE}
        for name in module_names(node.origin.modules):
            if self._instances[name] != 1 and not set(name) & set(":@[?"):
                globs |= {name, self.starred(name)}
        ops = dict.fromkeys(map(short_op, (node.op, *node.origin.ops)))
        for glob in sorted(globs):
            yield from (glob, *(f"{glob}:{op}" for op in ops))

    def _least(self, place: str, always: bool) -> int:
        """How many nodes a place must stand for, to be worth saying."""
        glob, _ = split_place(place)
        if always:
            return 1 if glob != EVERYWHERE else 2
        is_repeated = glob != EVERYWHERE and ("*" in glob or glob in self._instances)
        return 2 if is_repeated else FEW + 1

    def _vagueness(self, place: str) -> tuple[int, int, bool, int]:
        glob, op = split_place(place)
        return len(self.covered(place)), len(self.covered(glob)), bool(op), len(place)

    @cached_property
    def _repeated(self) -> set[str]:
        """The paths of the numbered modules that have a sibling of their own class."""
        members: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in module_names((path, "") for path in self._classes):
            container, _, number = path.rpartition(".")
            if number.isdigit():
                members[container, self._classes.get(path, "")].append(path)
        return {path for paths in members.values() if len(paths) > 1 for path in paths}
