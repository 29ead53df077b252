"""The edges between boxes, and the ports where values enter and leave the map."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler.base.text import listed, plural
from compiler.graph.snapshot import Node
from trtviz.maps.attendants import is_size
from trtviz.maps.captions import clipped, typed
from trtviz.maps.drawing import TEXT, Box, BoxLine, Link
from trtviz.maps.groups import BoxGroup
from trtviz.maps.subject import Subject

MOST_READERS = 4
"""A value that more boxes read is named in each: as edges, a mask hides the model's shape."""
VALUES_SHOWN = 2
PORT_VALUES_SHOWN = 4
TOOLTIP_VALUES = 20


class Flow(NamedTuple):
    """One value that one box reads."""

    value: str
    source: str | None
    """The box that makes it, unless it comes from outside the map."""
    target: str
    look: str


def wire(
    subject: Subject, groups: list[BoxGroup], boxes: list[Box], outputs: Mapping[str, list[str]]
) -> tuple[list[Box], list[Link]]:
    """The boxes, with each port beside the box that it serves, and the links.

    ``outputs`` has the names under which the model returns a node.
    """
    flows, shared = _without_shared(_without_sizes(subject, groups, list(_flows(subject, groups))))
    links = list(_links(subject, (flow for flow in flows if flow.source)))
    before: dict[str, list[Box]] = defaultdict(list)
    for port, targets in _entries(subject, (flow for flow in flows if not flow.source)):
        before[targets[0].target].append(port)
        links += [Link(port.key, flow.target, (), port.tooltip, flow.look) for flow in targets]
    drawn, placed = {node.name for node in subject.nodes}, []
    for group, box in zip(groups, boxes):
        placed += [*before[box.key], _naming(subject, box, shared[box.key])]
        if leaving := [n for n in group.members if not drawn.issuperset(_users(subject, n))]:
            placed.append(port := _exit(subject, box, leaving, drawn, outputs))
            links.append(Link(box.key, port.key, (), port.tooltip))
    return placed, links


def _flows(subject: Subject, groups: list[BoxGroup]) -> Iterator[Flow]:
    place = {node.name: at for at, group in enumerate(groups) for node in group.members}
    for at, group in enumerate(groups):
        repeat = next((f for f in reversed(group.frames) if f.look == "repeat"), None)
        seen: set[int | str] = {at}
        for nodes in (group.nodes, group.pair):
            reads = {
                name: node
                for node in nodes
                for name in node.inputs
                if subject.snapshot[name].kind != "weight" and place.get(name, name) not in seen
            }
            for name, node in reads.items():
                source = groups[place[name]] if name in place else None
                # What one instance hands to the next is told by the repeat's frame.
                if nodes is group.pair and source and (place[name] > at or repeat in source.frames):
                    continue
                yield Flow(
                    name, source and source.key, group.key, subject.link_look(name, node.name)
                )
            seen.update(place.get(name, name) for name in reads)


def _without_sizes(subject: Subject, groups: list[BoxGroup], flows: list[Flow]) -> list[Flow]:
    """Between modules, a size gets an edge only to a box that reads nothing else."""
    modules = {group.key for group in groups if group.kind == "module"}
    sizes = {flow for flow in flows if flow.source and is_size(subject.snapshot[flow.value])}
    fed = {flow.target for flow in flows if flow not in sizes} & modules
    return [flow for flow in flows if flow not in sizes or flow.target not in fed]


def _without_shared(flows: list[Flow]) -> tuple[list[Flow], dict[str, list[str]]]:
    """A widely shared value keeps the edge to its first reader only."""
    readers: dict[str, list[str]] = defaultdict(list)
    for flow in flows:
        readers[flow.value].append(flow.target)
    kept, shared = [], defaultdict(list)
    for flow in flows:
        if len(readers[flow.value]) > MOST_READERS and flow.target != readers[flow.value][0]:
            shared[flow.target].append(flow.value)
        else:
            kept.append(flow)
    return kept, shared


def _naming(subject: Subject, box: Box, shared: list[str]) -> Box:
    if not shared:
        return box
    line = BoxLine(clipped(f"reads {listed(shared, VALUES_SHOWN)}"))
    tooltip = ("", "Reads, with no edge drawn:", *_described(subject.snapshot[n] for n in shared))
    return box._replace(lines=(*box.lines, line), tooltip=box.tooltip + tooltip)


def _links(subject: Subject, flows: Iterable[Flow]) -> Iterator[Link]:
    carried: dict[tuple[str, str, str], list[Node]] = defaultdict(list)
    for flow in flows:
        carried[flow.source or "", flow.target, flow.look].append(subject.snapshot[flow.value])
    for (source, target, look), values in carried.items():
        crosses = subject.block_of(source) is not subject.block_of(target)
        label = _first(values, VALUES_SHOWN) if crosses else ()
        yield Link(source, target, label, _described(values), look)


def _entries(subject: Subject, flows: Iterable[Flow]) -> Iterator[tuple[Box, list[Flow]]]:
    """One port for all the values that come from one place and go to the same boxes."""
    readers: dict[str, list[Flow]] = defaultdict(list)
    for flow in flows:
        readers[flow.value].append(flow)
    ports: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    for name, targets in readers.items():
        node = subject.snapshot[name]
        title = f"from {_place(subject, node)}" if node.kind == "op" else node.kind
        ports[title, *(flow.target for flow in targets)].append(node)
    for (title, *_), values in ports.items():
        yield _port(f"in {values[0].name}", title, values), readers[values[0].name]


def _exit(
    subject: Subject,
    box: Box,
    values: list[Node],
    drawn: set[str],
    outputs: Mapping[str, list[str]],
) -> Box:
    users = (subject.snapshot[u] for n in values for u in _users(subject, n) if u not in drawn)
    places = list(dict.fromkeys(_place(subject, user) for user in users))
    title = "output" if places == ["output"] else clipped(f"to {listed(places, 2)}")
    named = [
        node._replace(name=name) for node in values for name in outputs.get(node.name, [node.name])
    ]
    return _port(f"out {box.key}", title, named)


def _users(subject: Subject, node: Node) -> list[str]:
    return subject.snapshot.users[node.name]


def _place(subject: Subject, node: Node) -> str:
    if node.kind == "output":
        return "output"
    block = subject.block_of(node.name)
    return block.short_name if block and not subject.centre else "elsewhere"


def _port(key: str, title: str, values: list[Node]) -> Box:
    lines = tuple(BoxLine(text, TEXT) for text in _first(values, PORT_VALUES_SHOWN))
    return Box(key, "port", title, "", lines, _described(values))


def _first(values: Sequence[Node], count: int) -> tuple[str, ...]:
    if len(values) <= count + 1:
        return tuple(map(typed, values))
    return (*map(typed, values[:count]), f"and {plural(len(values) - count, 'more value')}")


def _described(values: Iterable[Node]) -> tuple[str, ...]:
    lines = [f"{node.name}: {node.value}" for node in values]
    more = [f"and {len(lines) - TOOLTIP_VALUES:,} more"] if len(lines) > TOOLTIP_VALUES else []
    return (*lines[:TOOLTIP_VALUES], *more)
