"""Finding the layers that repeat, so that a view can show one of them and a count."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from compiler.graph.snapshot import Node, Snapshot

Label = Callable[[Node], Hashable]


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
        return index - position, tuple((n.op, n.value[:3], label(n)) for n in items[index])

    for _, run in groupby(enumerate(sorted(items)), likeness):
        indices = tuple(index for _, index in run)
        if len(indices) > 1:
            yield Repeat(
                container, indices, tuple(tuple(n.name for n in items[i]) for i in indices)
            )
