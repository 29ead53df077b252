"""Finding the layers that repeat, so that a view can show one of them and a count."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from compiler.graph.snapshot import Node, Snapshot

Label = Callable[[Node], Hashable]
PERIODS_TRIED = 128
"""How many of an item's next occurrences are tried as the start of a second instance."""


class Repeat(NamedTuple):
    """Neighbouring items of one ``ModuleList`` or ``Sequential`` whose nodes are alike."""

    container: str
    indices: tuple[int, ...]
    instances: tuple[tuple[str, ...], ...]
    """The nodes of each item. Those at one position correspond to each other."""

    @property
    def title(self) -> str:
        span = f"{self.indices[0]}-{self.indices[-1]}"
        return f"{self.container}.{span}" if self.container else span


class Run(NamedTuple):
    """``period`` items of a sequence, from ``start``, that come ``times`` times in a row."""

    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.times

    @property
    def saving(self) -> int:
        return self.period * (self.times - 1)


class Item(NamedTuple):
    """One element of a sequence in which runs are sought."""

    likeness: Hashable
    inputs: Sequence[int] = ()
    """The positions of the items that it reads."""
    depth: int = 0
    """How far inside a module it starts. Of runs that are equally long, the shallowest wins."""


def find_runs(items: Sequence[Item], least_saving: int = 1) -> list[Run]:
    """Stretches that repeat with the same inner wiring, whatever modules they are in."""
    numbers: dict[Hashable, int] = {}
    keys = [numbers.setdefault(item.likeness, len(numbers)) for item in items]
    following, runs, start = _next_occurrences(keys), [], 0
    while start < len(keys):
        periods = _periods(keys, following, start)
        tried = (_run_from(items, keys, start, period) for period in periods)
        best = max(tried, key=lambda run: run.saving, default=None)
        if best and best.saving >= least_saving:
            runs.append(best)
        start = best.end if best and best.saving >= least_saving else start + 1
    return runs


def find_repeats(snapshot: Snapshot, label: Label = lambda node: None) -> list[Repeat]:
    """Outermost first. A later repeat is either apart from an earlier one or in its first instance.

    Nodes are alike when they have the same op, value and ``label``, such as their placement.
    """
    found, hidden = [], set[str]()
    containers = _numbered_modules(snapshot)
    for container in sorted(containers, key=lambda path: (path.count("."), len(path))):
        items = {
            i: nodes for i, nodes in containers[container].items() if nodes[0].name not in hidden
        }
        for repeat in _runs(container, items, label):
            found.append(repeat)
            hidden.update(name for instance in repeat.instances[1:] for name in instance)
    return found


def _numbered_modules(snapshot: Snapshot) -> dict[str, dict[int, list[Node]]]:
    containers: dict[str, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
    places: dict[str, list[list[Node]]] = {}
    for node in snapshot.ops:
        path = node.origin.module
        if path not in places:
            parts = path.split(".")
            numbered = (
                depth for depth, part in enumerate(parts) if part.isdecimal() and len(part) < 9
            )
            places[path] = [containers[".".join(parts[:d])][int(parts[d])] for d in numbered]
        for members in places[path]:
            members.append(node)
    return containers


def _runs(container: str, items: dict[int, list[Node]], label: Label) -> Iterator[Repeat]:
    def likeness(entry: tuple[int, int]) -> Hashable:
        position, index = entry  # their difference is constant while no item is missing
        return index - position, tuple((n.op, n.value.type, label(n)) for n in items[index])

    for _, run in groupby(enumerate(sorted(items)), likeness):
        indices = tuple(index for _, index in run)
        if len(indices) > 1:
            yield Repeat(
                container, indices, tuple(tuple(n.name for n in items[i]) for i in indices)
            )


def _next_occurrences(keys: list[int]) -> list[int]:
    following, seen = [0] * len(keys), dict[int, int]()
    for position in reversed(range(len(keys))):
        following[position] = seen.get(keys[position], len(keys))
        seen[keys[position]] = position
    return following


def _periods(keys: list[int], following: list[int], start: int) -> Iterator[int]:
    second, covered = start, start
    for _ in range(PERIODS_TRIED):
        second = following[second]
        end = 2 * second - start
        if end > len(keys):
            return
        alike = end > covered and keys[second - 1] == keys[end - 1]
        if alike and keys[start:second] == keys[second:end]:
            covered = start + _extent(keys, start, second - start)  # its multiples add nothing
            yield second - start


def _extent(keys: list[int], start: int, period: int) -> int:
    end = start + period
    while end < len(keys) and keys[end] == keys[end - period]:
        end += 1
    return end - start


def _run_from(items: Sequence[Item], keys: list[int], start: int, period: int) -> Run:
    most, slack = divmod(_extent(keys, start, period), period)
    start = min(range(start, start + slack + 1), key=lambda position: items[position].depth)
    wiring, times = _wiring(items, start, period), 1
    while times < most and _wiring(items, start + times * period, period) == wiring:
        times += 1
    return Run(start, period, times)


def _wiring(items: Sequence[Item], start: int, period: int) -> list[set[int]]:
    inside = range(start, start + period)
    return [{source - start for source in items[at].inputs if source in inside} for at in inside]
