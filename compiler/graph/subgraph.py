"""Cutting some nodes out of a snapshot."""

from collections.abc import Sequence
from typing import NamedTuple

from compiler.graph.snapshot import Node, Ref, Snapshot, output_node


class Boundary(NamedTuple):
    inputs: tuple[str, ...]
    """Values that come from outside. Weights are not among them: they go into the engine."""
    weights: tuple[str, ...]
    outputs: tuple[str, ...]


def boundary_of(snapshot: Snapshot, names: Sequence[str]) -> Boundary:
    inside, nodes, users = set(names), snapshot.by_name, snapshot.users
    read = {source: None for name in names for source in nodes[name].inputs if source not in inside}
    return Boundary(
        inputs=tuple(name for name in read if nodes[name].kind != "weight"),
        weights=tuple(name for name in read if nodes[name].kind == "weight"),
        outputs=tuple(name for name in names if not inside.issuperset(users[name])),
    )


def subgraph(snapshot: Snapshot, names: Sequence[str], title: str) -> Snapshot:
    """The nodes ``names``, given in execution order, as a graph of their own."""
    boundary = boundary_of(snapshot, names)
    inputs = [_as_input(snapshot[name]) for name in boundary.inputs]
    kept = [snapshot[name] for name in (*boundary.weights, *names)]
    output = output_node(map(Ref, boundary.outputs), name=snapshot.output.name)
    return Snapshot(title, (*inputs, *kept, output))


def _as_input(node: Node) -> Node:
    return Node(node.name, "input", "input", value=node.value, origin=node.origin)
