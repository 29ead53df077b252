"""Stages as networkx graphs. networkx is slow to import, so this module is imported on demand."""

from collections import defaultdict
from typing import Any

import networkx

from compiler.graph.lowered import LoweredModel, Stage
from compiler.graph.ranges import Ranges
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import GETITEM, Node, Snapshot
from compiler.partition.costs import CostModel
from compiler.partition.result import Block, Partition


def node_digraph(
    snapshot: Snapshot, ranges: Ranges, sizes: SizeNames, partition: Partition | None = None
) -> networkx.DiGraph:
    """A node for each of the snapshot's, and an edge to it from each one that it reads."""
    graph, costs = networkx.DiGraph(name=snapshot.name), _cost_model(snapshot, ranges)
    for node in sizes.graph(snapshot).nodes:
        graph.add_node(node.name, **_facts(node), **_placement(node.name, partition))
    for node in snapshot.nodes:
        for source in node.inputs:
            carried = node.name if node.op == GETITEM else source  # one item of a tuple
            graph.add_edge(source, node.name, bytes=costs.bytes([carried]))
    return graph


def block_digraph(partition: Partition, ranges: Ranges) -> networkx.DiGraph:
    """A node for each block, and an edge wherever one block reads values of another."""
    graph, costs = networkx.DiGraph(name="split"), _cost_model(partition.snapshot, ranges)
    for block in partition.blocks:
        graph.add_node(block.name, **_block_facts(block, partition))
    crossing = defaultdict(list)
    for block in partition.blocks:
        for name in partition.boundary(block).inputs:
            if source := partition.block_of.get(name):
                crossing[source.name, block.name].append(name)
    for (first, second), names in crossing.items():
        graph.add_edge(first, second, bytes=costs.bytes(names), values=tuple(names))
    return graph


def _cost_model(snapshot: Snapshot, ranges: Ranges) -> CostModel:
    """Counting bytes needs no verdicts, so any stage can stand as the lowered one."""
    return CostModel(LoweredModel((Stage(snapshot.name, snapshot),), {}, ""), ranges)


def _facts(node: Node) -> dict[str, Any]:
    return {
        "kind": node.kind,
        "op": node.op,
        "dtype": node.value.dtype,
        "shape": tuple(n if isinstance(n, int) else str(n) for n in node.value.shape),
        "module": node.origin.module,
        "source": str(node.origin.source or ""),
    }


def _placement(name: str, partition: Partition | None) -> dict[str, str]:
    block = partition.block_of.get(name) if partition else None
    reason = partition.reasons.get(name) if partition else None
    code, message, remedy = reason or ("", "", "")
    return {
        "block": block.name if block else "",
        "reason": code,
        "message": message,
        "remedy": remedy,
    }


def _block_facts(block: Block, partition: Partition) -> dict[str, Any]:
    """A block takes the reason of its first blocker, since stranded nodes only follow from it."""
    fallbacks = [name for name in block.nodes if name in partition.reasons]
    blockers = [name for name in fallbacks if partition.reasons[name].code != "small_block"]
    telling = (blockers or block.nodes)[0]
    facts = {"kind": block.kind, "op": f"block.{block.kind}", "nodes": block.nodes}
    return facts | _placement(telling, partition)
