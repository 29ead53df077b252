"""The tree of a model's modules: what a closed box shows once it is opened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from compiler.graph.repeats import Item, find_runs
from compiler.graph.snapshot import Node
from trtviz.maps.captions import clipped, tail
from trtviz.maps.drawing import Cluster
from trtviz.maps.likeness import Likeness
from trtviz.maps.repeat_frames import repeat_frame

Module = tuple[str, str]
"""A path and a class."""
NO_MODULE = ("", "")
LEAST_HIDDEN = 4
"""Nodes that a fold must hide to be worth its frame."""
MOST_CHILDREN = 16
"""A module with more opens into stretches of them, which can be opened in turn."""
FRAMED_SHARE = 0.9
"""A frame around more of the map's nodes than this would say nothing."""


@dataclass(frozen=True, eq=False)
class Part:
    """Working nodes that are neighbours in execution order, so parts cannot form a cycle.

    A ``stretch`` is some of a module's content. A ``stack`` is numbered layers of one class that
    are nearly alike, and is drawn as the most usual of them.
    """

    kind: Literal["module", "stretch", "stack"]
    nodes: tuple[Node, ...]
    level: int = 0
    """How many modules are around all the nodes, its own included."""
    copies: tuple[tuple[Node, ...], ...] = ()
    """The like nodes of each later instance of a repeat."""
    frames: tuple[Cluster, ...] = ()
    members: tuple[Part, ...] = ()
    """What it opens into, if it was put together from other parts."""
    within: str = ""
    """The path of the innermost module that has a frame around it."""

    @property
    def module(self) -> Module:
        return modules_of(self.nodes[0])[self.level - 1] if self.level else NO_MODULE


def modules_of(node: Node) -> list[Module]:
    return [module for module in node.origin.modules if module[0]]


def shared_level(nodes: Sequence[Node]) -> int:
    """How many modules are around all the nodes."""
    levels = list(zip(*map(modules_of, nodes)))
    return next((at for at, found in enumerate(levels) if len(set(found)) > 1), len(levels))


def relative(path: str, within: str) -> str:
    """A path as seen from inside a frame. A bare number would say nothing."""
    rest = path.removeprefix(f"{within}.")
    return f"{within.rpartition('.')[2]}.{rest}" if rest != path and rest[:1].isdecimal() else rest


@dataclass(frozen=True)
class Tree:
    teams: Mapping[str, Sequence[Node]]
    """Each working node among its attendants."""
    reads: Mapping[str, set[str]]
    """The nodes whose tensors each node takes, with or without a cast."""
    sizes: Mapping[str, int]
    """How many of the map's nodes each module holds."""
    total: int
    exact: Likeness | None
    """With none, nothing folds."""
    loose: Likeness | None

    def with_attendants(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(member for node in nodes for member in self.teams[node.name])

    def usual(self, stack: Part) -> Part:
        """The first of the layers that most others are like."""
        counts = Counter(map(self._signature, stack.members))
        return max(stack.members, key=lambda layer: counts[self._signature(layer)])

    def children(self, part: Part) -> list[Part]:
        """Inside the part's own frames, and standing for its copies too."""
        if part.kind == "stack":
            found = list(self._folded(part.members))
        else:
            content = part.members or list(self._stacked(_content(part.nodes)))
            found = _in_stretches(content if part.members else list(self._folded(content)))
        frames, within = part.frames, part.within
        if frame := self._module_frame(part, found):
            frames, within = (*frames, frame), frame.tooltip[0]
        place = {node.name: at for at, node in enumerate(part.nodes)}
        return [
            replace(
                child,
                frames=(*frames, *child.frames),
                within=within,
                copies=child.copies + _counterparts(child, part, place),
            )
            for child in found
        ]

    def _module_frame(self, part: Part, children: Sequence[Part]) -> Cluster | None:
        level = shared_level(part.nodes)
        if part.kind != "module" or not level or len(children) == 1:
            return None
        path, kind = modules_of(part.nodes[0])[level - 1]
        if self.sizes[path] > FRAMED_SHARE * self.total:
            return None
        title = tail(relative(path, part.within), 30), clipped(kind, 30)
        return Cluster(f"module {part.nodes[0].name} {level}", "module", title, (path, kind))

    def _stacked(self, parts: Sequence[Part]) -> Iterator[Part]:
        run: list[Part] = []
        for part in parts:
            if run and not (_follows(run[-1], part) and self._nearly_alike(run, part)):
                yield from self._stack(run)
                run = []
            run.append(part)
        yield from self._stack(run)

    def _nearly_alike(self, run: Sequence[Part], part: Part) -> bool:
        """A layer may lack ops of another, as when they were constant, but none may differ."""
        if self.loose is None:
            return False
        fullest = max(run, key=lambda layer: len(layer.nodes))
        fewer, more = sorted((fullest, part), key=lambda layer: len(layer.nodes))
        small, large = (Counter(_roles(layer, self.loose)) for layer in (fewer, more))
        return small <= large

    def _stack(self, layers: Sequence[Part]) -> Sequence[Part]:
        nodes = tuple(node for layer in layers for node in layer.nodes)
        is_small = len(nodes) - len(layers[0].nodes) < LEAST_HIDDEN
        if is_small or len(set(map(self._signature, layers))) == 1:
            return layers
        return [Part("stack", nodes, layers[0].level, members=tuple(layers))]

    def _signature(self, part: Part) -> Hashable:
        kind = part.module[1] if part.kind == "module" else ""
        place = {node.name: at for at, node in enumerate(part.nodes)}
        reads = (place.keys() & self.reads[node.name] for node in part.nodes)
        wiring = tuple(frozenset(place[name] for name in names) for names in reads)
        return part.kind, kind, tuple(_roles(part, self.exact or {})), wiring

    def _folded(self, parts: Sequence[Part]) -> Iterator[Part]:
        done = 0
        for run in find_runs(self._items(parts)) if self.exact else []:
            instances = [
                parts[at : at + run.period] for at in range(run.start, run.end, run.period)
            ]
            nodes = [[node for part in instance for node in part.nodes] for instance in instances]
            if len(nodes[0]) * (run.times - 1) < LEAST_HIDDEN:
                continue
            yield from parts[done : run.start]
            frame = repeat_frame([self.with_attendants(instance) for instance in nodes])
            for first, *others in zip(*instances):
                yield replace(first, frames=(frame,), copies=tuple(part.nodes for part in others))
            done = run.end
        yield from parts[done:]

    def _items(self, parts: Sequence[Part]) -> list[Item]:
        place = {node.name: at for at, part in enumerate(parts) for node in part.nodes}
        reads = ({name for node in part.nodes for name in self.reads[node.name]} for part in parts)
        return [
            Item(self._signature(part), [place[name] for name in names if name in place])
            for part, names in zip(parts, reads)
        ]


def _content(nodes: Sequence[Node]) -> list[Part]:
    """The modules in the innermost one around the nodes, and the stretches between those."""
    level = shared_level(nodes)
    runs = groupby(nodes, lambda node: modules_of(node)[level : level + 1])
    parts = [
        Part("module", tuple(run), level + 1) if inner else Part("stretch", tuple(run), level)
        for inner, run in runs
    ]
    return parts if len(parts) > 1 else [Part("stretch", (node,), level) for node in nodes]


def _follows(before: Part, after: Part) -> bool:
    """Whether they are of one class, and next to each other in one list of modules."""
    if not before.kind == after.kind == "module" or before.module[1] != after.module[1]:
        return False
    container, _, number = before.module[0].rpartition(".")
    if not number.isdecimal() or len(number) > 8:
        return False
    return after.module[0] == f"{container}.{int(number) + 1}".removeprefix(".")


def _roles(part: Part, likeness: Likeness) -> Iterator[Hashable]:
    """What each node is, and how deep in the part it lies."""
    return ((len(modules_of(node)) - part.level, likeness.get(node.name)) for node in part.nodes)


def _counterparts(
    child: Part, parent: Part, place: Mapping[str, int]
) -> tuple[tuple[Node, ...], ...]:
    """The nodes in the parent's copies that match those of the child and of its own copies."""
    return tuple(
        tuple(copy[place[node.name]] for node in nodes)
        for copy in parent.copies
        for nodes in (child.nodes, *child.copies)
    )


def _in_stretches(parts: Sequence[Part]) -> list[Part]:
    """Too many parts are gathered into stretches of about equal size. Folds stay apart."""
    if len(parts) <= MOST_CHILDREN:
        return list(parts)
    share = 2 * sum(len(part.nodes) for part in parts) / MOST_CHILDREN
    runs: list[list[Part]] = []
    size = 0
    for part in parts:
        size += len(part.nodes)
        if not runs or size > share or _is_fold(part) or _is_fold(runs[-1][-1]):
            runs.append([])
            size = len(part.nodes)
        runs[-1].append(part)
    return [_stretch(run) if len(run) > 1 else run[0] for run in runs]


def _is_fold(part: Part) -> bool:
    return bool(part.copies) or part.kind == "stack"


def _stretch(parts: Sequence[Part]) -> Part:
    nodes = tuple(node for part in parts for node in part.nodes)
    return Part("stretch", nodes, shared_level(nodes), members=tuple(parts))
