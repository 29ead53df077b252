"""Which module of one version is which of the next. An inserted layer renumbers those after it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from compiler.graph.edits.alignment import align
from compiler.graph.edits.traits import Traits, has_own_path, path_of
from compiler.graph.snapshot import Node

SAME_WEIGHTS, SAME_NUMBER = 0.1, 0.0001
"""These only decide between layers that are built alike."""


class Member(NamedTuple):
    path: str
    build: frozenset[Hashable]
    """What it is made of. The more two modules share of this, the more alike they are."""
    marks: frozenset[str]


class ModuleTree:
    """The paths of a graph's modules and weights."""

    def __init__(
        self, nodes: Iterable[Node], traits: Mapping[str, Traits], marks: Mapping[str, str]
    ) -> None:
        """``marks`` tells the content of each weight, by its path."""
        self._traits, self._marks = traits, marks
        self._inside: dict[str, list[Node]] = defaultdict(list)
        self.children: dict[str, dict[str, str]] = defaultdict(dict)
        """For each path, the last part of each child's path, and the whole of it."""
        by_path = defaultdict(list)
        for node in nodes:
            if node.kind == "op" or (node.kind == "weight" and has_own_path(node)):
                by_path[path_of(node)].append(node)
        for path, held in by_path.items():
            while path:
                parent, _, name = path.rpartition(".")
                self._inside[path] += held
                self.children[parent][name] = path
                path = parent

    def member(self, path: str) -> Member:
        parts: Counter[Hashable] = Counter()
        marks = set()
        for node in self._inside[path]:
            op, literals, value, _ = self._traits[node.name]
            parts.update([op, (op, literals, value)])
            if node.kind == "weight":
                marks.add(self._marks.get(path_of(node), ""))
        build = frozenset((part, at) for part, count in parts.items() for at in range(count))
        return Member(path, build, frozenset(marks - {""}))


def match_modules(old: ModuleTree, new: ModuleTree) -> dict[str, str]:
    """The new path of each module and weight that is still there."""
    paths, pending = {"": ""}, [""]
    for parent in pending:
        for before, after in _pairs(old, new, parent, paths[parent]):
            paths[before] = after
            pending.append(before)
    return paths


def _pairs(old: ModuleTree, new: ModuleTree, before: str, after: str) -> Iterator[tuple[str, str]]:
    """Named children pair by name. Those in a list, and renamed ones, pair by what they hold."""
    first, second = old.children.get(before, {}), new.children.get(after, {})
    kept = {name for name in first if name in second and not name.isdecimal()}
    yield from ((path, second[name]) for name, path in first.items() if name in kept)
    shared = cache(lambda a, b: len(a & b))

    def likeness(a: Member, b: Member) -> float:
        if not (common := shared(a.build, b.build)):
            return 0
        weights = len(a.marks & b.marks) / max(len(a.marks), 1)
        is_in_place = a.path.rpartition(".")[2] == b.path.rpartition(".")[2]
        return common + SAME_WEIGHTS * weights + SAME_NUMBER * is_in_place

    builds: dict[frozenset[Hashable], frozenset[Hashable]] = {}

    def members(tree: ModuleTree, children: Mapping[str, str]) -> list[Member]:
        names = sorted((name for name in children if name not in kept), key=_numbers_in_order)
        found = (tree.member(children[name]) for name in names)
        # Equal builds become one object, which the cache need not compare part by part.
        return [one._replace(build=builds.setdefault(one.build, one.build)) for one in found]

    for a, b in align(members(old, first), members(new, second), likeness):
        yield a.path, b.path


def _numbers_in_order(name: str) -> tuple[int, str]:
    return (len(name), name) if name.isdecimal() else (0, "")
