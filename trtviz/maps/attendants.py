"""Casts and size arithmetic, which are drawn in the box of the node that they serve."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from compiler.graph.snapshot import Node

CASTS = ("_to_copy", "to", "type_as")


def is_size(node: Node) -> bool:
    """Whether it gives no tensor, as a size, a sum of sizes or an assertion does."""
    return not any(part.kind == "tensor" for part in node.value.parts())


def is_attendant(node: Node) -> bool:
    return node.is_inserted_cast or node.short_op in CASTS or is_size(node)


def with_attendants(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """For each working node, in order, itself among the attendants that serve it.

    An attendant serves its first reader. With no reader here, it stays with what it reads.
    """
    place = {node.name: at for at, node in enumerate(nodes)}
    served = {node.name: node.name for node in nodes if not is_attendant(node)}
    if not served:
        return {node.name: [node] for node in nodes}
    teams: dict[str, list[Node]] = {name: [] for name in served}
    readers = _readers(nodes)
    for node in reversed(nodes):
        later = [served[name] for name in readers[node.name] if name in served]
        if later and node.name not in teams:
            served[node.name] = min(later, key=place.__getitem__)
    previous = next(iter(teams))
    for node in nodes:
        previous = node.name if node.name in teams else previous
        if node.name not in served:
            earlier = (served[name] for name in node.inputs if name in served)
            served[node.name] = max(earlier, key=place.__getitem__, default=previous)
        teams[served[node.name]].append(node)
    return teams


def reads_past_casts(nodes: Sequence[Node]) -> dict[str, set[str]]:
    """What each node reads, with each cast replaced by what it casts."""
    sources: dict[str, str] = {}
    reads = {}
    for node in nodes:
        reads[node.name] = {sources.get(name, name) for name in node.inputs}
        if is_attendant(node) and node.value.kind == "tensor" and node.inputs:
            sources[node.name] = sources.get(node.inputs[0], node.inputs[0])
    return reads


def _readers(nodes: Sequence[Node]) -> Mapping[str, list[str]]:
    readers = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node.name)
    return readers
