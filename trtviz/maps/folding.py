"""Drawing a repeat once, with a count. Whole blocks fold, and so do the boxes inside a block."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from compiler.graph.repeats import Item, find_runs
from compiler.graph.snapshot import Node
from trtviz.maps.captions import block_frame, shared_path
from trtviz.maps.drawing import Cluster
from trtviz.maps.groups import BoxGroup
from trtviz.maps.likeness import Likeness
from trtviz.maps.repeat_frames import repeat_frame
from trtviz.maps.subject import Subject

LEAST_SAVING = 4
"""Boxes that a fold must hide to be worth its frame."""


class Unit(NamedTuple):
    """What may be repeated: a block with its groups, or one group."""

    groups: list[BoxGroup]
    block: str = ""

    @property
    def nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group.nodes]


def framed(subject: Subject, groups: list[BoxGroup], likeness: Likeness | None) -> list[BoxGroup]:
    """The groups inside their blocks' frames. Those of equal ``likeness`` fold, if it is given."""
    if subject.partition is None:
        return list(_fold(subject, [Unit([group]) for group in groups], likeness))
    block_of, holders = subject.partition.block_of, subject.holders
    blocks = groupby(groups, lambda group: block_of[holders.get(group.key, group.key)].name)
    return list(_fold(subject, [Unit(list(run), name) for name, run in blocks], likeness))


def _fold(subject: Subject, units: list[Unit], likeness: Likeness | None) -> Iterator[BoxGroup]:
    least = 1 if any(_weight([unit]) > 1 for unit in units) else LEAST_SAVING
    runs = find_runs(_items(units, likeness), least) if likeness and len(units) > 1 else []
    done = 0
    for run in runs:
        instances = [units[at : at + run.period] for at in range(run.start, run.end, run.period)]
        if _weight(instances[0]) * (run.times - 1) < LEAST_SAVING:
            continue
        yield from _opened(subject, units[done : run.start], likeness)
        first = [_merged(pair) for pair in zip(*instances)]
        yield from _inside(_repeat_frame(instances), _fold(subject, first, likeness))
        done = run.end
    yield from _opened(subject, units[done:], likeness)


def _weight(units: list[Unit]) -> int:
    """A box of several nodes is wider than a box of one, and counts as two."""
    return sum(min(len(group.nodes), 2) for unit in units for group in unit.groups)


def _opened(subject: Subject, units: list[Unit], likeness: Likeness | None) -> Iterator[BoxGroup]:
    for unit in units:
        if unit.block:
            inner = _fold(subject, [Unit([group]) for group in unit.groups], likeness)
            yield from _inside(block_frame(subject, unit.groups[0]), inner)
        else:
            yield from unit.groups


def _inside(frame: Cluster, groups: Iterator[BoxGroup]) -> Iterator[BoxGroup]:
    return (group._replace(frames=(frame, *group.frames)) for group in groups)


def _merged(pair: Sequence[Unit]) -> Unit:
    groups = [
        first._replace(pair=first.pair + tuple(n for other in rest for n in other.members))
        for first, *rest in zip(*(unit.groups for unit in pair))
    ]
    return pair[0]._replace(groups=groups)


def _items(units: list[Unit], likeness: Likeness) -> list[Item]:
    members = [unit.nodes for unit in units]
    unit_of = {node.name: index for index, nodes in enumerate(members) for node in nodes}
    items = []
    for index, (unit, nodes) in enumerate(zip(units, members)):
        place = {node.name: at for at, node in enumerate(nodes)}
        wired = tuple(
            (likeness[n.name], *[place[i] for i in n.inputs if i in place]) for n in nodes
        )
        inputs = {unit_of[name] for node in nodes for name in node.inputs if name in unit_of}
        depth = len(shared_path([members[index - 1][-1], nodes[0]])) if index else 0
        items.append(Item((wired, *[len(g.nodes) for g in unit.groups]), tuple(inputs), depth))
    return items


def _repeat_frame(instances: list[list[Unit]]) -> Cluster:
    nodes = [[node for unit in instance for node in unit.nodes] for instance in instances]
    blocks = [unit.block for instance in instances for unit in instance if unit.block]
    return repeat_frame(nodes, blocks)
