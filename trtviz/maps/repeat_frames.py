"""The frame around a repeat: how many instances it stands for, which, and how they differ."""

from collections import Counter
from collections.abc import Iterator, Sequence

from compiler.base.text import listed
from compiler.graph.snapshot import Node
from trtviz.maps.attendants import is_attendant
from trtviz.maps.captions import shared_path, tail
from trtviz.maps.drawing import Cluster
from trtviz.maps.likeness import types_of

Instances = Sequence[Sequence[Node]]


def repeat_frame(instances: Instances, blocks: Sequence[str] = ()) -> Cluster:
    first, count = {node.name for node in instances[0]}, len(instances)
    chained = any(name in first for node in instances[1] for name in node.inputs)
    working = [[n for n in nodes if not is_attendant(n)] or nodes for nodes in instances]
    title = f"×{count} in a row" if chained else f"×{count} side by side"
    start, end = instances[0][0].name, instances[-1][-1].name
    tooltip = [f"{count} instances, from {start} to {end}"]
    tooltip += [f"Blocks: {listed(blocks, 60)}"] if blocks else []
    lines = filter(None, (title, _span(working), *_variations(working)))
    return Cluster(f"repeat {start} {len(first)}", "repeat", tuple(lines), tuple(tooltip))


def _variations(instances: Instances) -> Iterator[str]:
    fewest, most = min(instances, key=len), max(instances, key=len)
    if len(fewest) < len(most):
        yield f"{len(fewest)} to {len(most)} ops each"
    elif len({tuple(node.op for node in nodes) for nodes in instances}) > 1:
        yield "order varies"
    shapes = Counter(map(types_of, most))
    if not all(Counter(map(types_of, nodes)) <= shapes for nodes in instances):
        yield "shapes vary"


def _span(instances: Instances) -> str:
    """The numbered modules that the instances cover, such as ``layer.0–11``.

    An instance need not begin where a module does. The span then names all that are touched.
    """
    inside = [[node for node in nodes if node.origin.module] for nodes in instances]
    container = shared_path(node for nodes in inside for node in nodes)
    numbers = [_numbers(nodes, len(container)) for nodes in inside]
    if not all(numbers) or len({min(found) for found in numbers}) < len(instances):
        return ""
    covered = set().union(*numbers)
    span = tail(".".join([*container[-1:], f"{min(covered)}–{max(covered)}"]), 24)
    straddles = sum(map(len, numbers)) > len(covered)
    return f"within {span}" if straddles else span


def _numbers(nodes: Sequence[Node], depth: int) -> set[int]:
    parts = (part for node in nodes for part in node.origin.module.split(".")[depth : depth + 1])
    return {int(part) for part in parts if part.isdecimal() and len(part) < 9}
