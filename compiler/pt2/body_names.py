"""Giving the nodes in branches and loops what export leaves out: names of their own, and modules.

Export numbers each body's nodes anew, so one ``add`` may be in several graphs. Settings, layers
and reports all go by name, so such a node is called after its place too: ``cond_true_add``.
"""

from collections import Counter
from collections.abc import Mapping

from compiler.graph.bodies import (
    FORMS,
    claim_name,
    every_op,
    is_control_flow,
    operands_of,
    renamed,
)
from compiler.graph.origin import NO_ORIGIN, Origin
from compiler.graph.snapshot import Node, Ref, Snapshot

Paths = Mapping[str, str]
"""For each node of a graph that holds a parameter or a buffer, the path of that."""


def with_named_bodies(graph: Snapshot) -> Snapshot:
    if not any(node.op in FORMS for node in every_op(graph)):
        return graph
    weights = (node for node in graph.nodes if node.op in ("parameter", "buffer"))
    paths = {node.name: str(node.args[0]) for node in weights}
    return _Namer(graph).graph(graph, "", NO_ORIGIN, paths)


class _Namer:
    def __init__(self, graph: Snapshot) -> None:
        sources = (node for node in graph.nodes if node.kind != "op")
        self._counts = Counter(node.name for node in (*sources, *every_op(graph)))
        self._taken = set(self._counts)

    def graph(self, graph: Snapshot, prefix: str, outer: Origin, paths: Paths) -> Snapshot:
        """``prefix`` is empty outside control flow. ``outer`` is the origin of the holder."""
        shared = (node.name for node in graph.ops if prefix and self._counts[node.name] > 1)
        names = {name: claim_name(f"{prefix}_{name}", self._taken) for name in shared}
        nodes = []
        for node in renamed(graph, names).nodes:
            placed = _placed(node, outer, paths) if prefix and node.kind == "op" else node
            nodes.append(self._holder(placed, prefix, paths) if node.holds_bodies else placed)
        return Snapshot(graph.name, tuple(nodes))

    def _holder(self, node: Node, prefix: str, paths: Paths) -> Node:
        roles = iter(FORMS[node.op].roles if is_control_flow(node) else ())

        def named(body: Snapshot) -> Snapshot:
            given = operands_of(node, body).items()
            inner = {n: paths[x.name] for n, x in given if isinstance(x, Ref) and x.name in paths}
            role = next(roles, "")
            return self.graph(body, f"{node.name}_{role}" if role else prefix, node.origin, inner)

        return node._replace(
            args=tuple(named(x) if isinstance(x, Snapshot) else x for x in node.args)
        )


def _placed(node: Node, outer: Origin, paths: Paths) -> Node:
    """Where export records no module, the weights that the node reads tell which it is."""
    modules = node.origin.modules
    if not modules:
        read = () if node.holds_bodies else node.inputs  # a holder only passes weights on
        owners = {paths[name].rpartition(".")[0] for name in read if name in paths}
        owners -= {"", outer.module}
        modules = (*outer.modules, (owners.pop(), "")) if len(owners) == 1 else outer.modules
    stack = node.origin.stack or outer.stack
    return node._replace(origin=Origin((node.name,), node.origin.ops, modules, stack))
