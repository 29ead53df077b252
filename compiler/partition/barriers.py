"""Which nodes the setting ``barriers`` means. No torch."""

from collections.abc import Iterator

from compiler.graph.bodies import every_graph, every_op
from compiler.graph.lowered import LoweredModel
from compiler.graph.snapshot import Node
from compiler.partition.matching import PlaceMatcher, named_nodes
from compiler.partition.selectors import node_names
from compiler.settings.options import Settings

BARRED_DTYPES = ("float32", "float16", "bfloat16")
"""An integer may be a size, and TensorRT cannot work a size out through a barrier."""


def barred_nodes(lowering: LoweredModel, settings: Settings) -> frozenset[str]:
    """The lowered nodes that a barrier follows."""
    matches = barrier_matches(lowering, settings)
    return frozenset(node.name for node, _ in matches if takes_barrier(node))


def barrier_matches(lowering: LoweredModel, settings: Settings) -> Iterator[tuple[Node, str]]:
    """Each node that an entry means, with that entry. A selector is given by its node's name."""
    entries = node_names(settings, "barriers", lowering.stages[0].snapshot)
    for graph in every_graph(lowering.lowered) if entries else ():
        yield from named_nodes(graph, entries)
    if places := [entry for entry in entries if ":" in entry]:
        matcher = PlaceMatcher(places)
        for node in every_op(lowering.lowered):
            yield from ((node, place) for place in matcher.matches(node))


def takes_barrier(node: Node) -> bool:
    return any(part.kind == "tensor" and part.dtype in BARRED_DTYPES for part in node.value.parts())
