"""Cutting engines at nodes that convert, but are quicker in PyTorch.

Such a node is no blocker: it leaves its engine only where that costs nothing else.
"""

from compiler.graph.bodies import COND, WHILE_LOOP
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import Node
from compiler.graph.stretches import relies_on_memory
from compiler.partition.partitioners import (
    PARTITIONERS,
    Assignment,
    IndexGraph,
    block_sizes,
    engine_sizes,
)
from compiler.settings.options import Settings

REMEDY = "Nothing needs mending. To time it in the engine, profile with --max-extra-work inf."


def speed_reasons(lowering: LoweredModel, settings: Settings) -> dict[str, Reason]:
    """The nodes that may leave their engines. A split pays only within a CUDA graph."""
    if settings.require_full_compilation or not settings.cuda_graphs:
        return {}
    reasons = {
        name: Reason("speed", verdict.slower_in_engine, REMEDY)
        for name, verdict in lowering.verdicts.items()
        if verdict.slower_in_engine
    }
    return {} if reasons and any(map(_may_break_recording, lowering.lowered.ops)) else reasons


def _may_break_recording(node: Node) -> bool:
    """An engine is not recorded if it holds a branch, or if a number enters or leaves it."""
    is_number = node.value.kind in ("int", "float", "bool")
    return is_number or node.op in (COND, WHILE_LOOP) or relies_on_memory(node)


def assign(graph: IndexGraph, partitioner: str) -> Assignment:
    """Partition, with as many of the slower nodes in PyTorch as strand no other node."""
    whole = PARTITIONERS[partitioner](graph)
    if not graph.slower:
        return whole
    accepted_sizes = list(whole.accepted_sizes)

    def in_engines(assignment: Assignment) -> set[int]:
        engines = engine_sizes(block_sizes(graph, assignment.slots), graph.minimum)
        accepted_sizes.extend([*assignment.accepted_sizes, *engines.values()])
        return {node for node, slot in enumerate(assignment.slots) if slot in engines}

    placed = in_engines(whole)
    leaving = placed.intersection(graph.slower)
    while leaving and leaving != placed:
        supported = [fits and node not in leaving for node, fits in enumerate(graph.supported)]
        cut = PARTITIONERS[partitioner](graph._replace(supported=supported))
        too_small = {cut.slots[node] for node in placed - leaving - in_engines(cut)}
        if not too_small:
            return Assignment(cut.slots, accepted_sizes)
        # A block that is too small joins the engine before it, or else the one after it.
        before = {node for node in leaving if cut.slots[node] + 1 in too_small}
        after = {node for node in leaving if cut.slots[node] - 1 in too_small}
        leaving -= before or after or leaving
    return Assignment(whole.slots, accepted_sizes)
