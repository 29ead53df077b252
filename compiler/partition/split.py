"""Partitioning: from a lowered model and settings to blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from compiler.base.text import listed, plural
from compiler.graph.breaks import GRAPH_BREAK
from compiler.graph.lowered import LoweredModel, Reason
from compiler.partition.matching import OpMatcher
from compiler.partition.partitioners import (
    IndexGraph,
    block_sizes,
    engine_sizes,
    is_engine_slot,
)
from compiler.partition.quantized import leaders
from compiler.partition.result import Block, Partition, Placement, block_name
from compiler.partition.rules import blocked_nodes, producer_of, unmatched_warnings
from compiler.partition.speed_splits import assign, speed_reasons
from compiler.settings.options import OPTIONS, Settings

EXEMPT = 1 << 40
"""The weight of a node on the single-node list: enough for any minimum."""


class _Topology(NamedTuple):
    """The part of an ``IndexGraph`` that no setting changes, worked out once per lowered model."""

    names: list[str]
    inputs: list[list[int]]
    users: list[list[int]]
    attached: list[bool]
    producers: list[int]
    """For a ``getitem``, the op whose results it takes apart; for any other node, itself."""
    weights: list[int]
    leaders: dict[int, int]


_TOPOLOGIES: WeakKeyDictionary[LoweredModel, _Topology] = WeakKeyDictionary()


def partition(lowering: LoweredModel, settings: Settings) -> Partition:
    reasons = blocked_nodes(lowering, settings)
    graph = index_graph(lowering, settings, reasons)
    slots = assign(graph, settings.partitioner).slots
    sizes, topology = block_sizes(graph, slots), _topology(lowering)
    engines, names = engine_sizes(sizes, graph.minimum), topology.names
    slower = speed_reasons(lowering, settings) if graph.slower else {}
    for node in graph.slower:
        if not is_engine_slot(slots[node]):
            reasons.setdefault(names[node], slower[names[node]])
    members: dict[int, list[int]] = defaultdict(list)
    for node, slot in enumerate(slots):
        members[slot].append(node)
    runs: list[tuple[Placement, list[int]]] = []
    for slot, nodes in sorted(members.items()):
        if slot in engines:
            runs.append(("tensorrt", nodes))
            continue
        if is_engine_slot(slot):
            reason = _too_small(graph, topology, nodes, sizes[slot])
            reasons.update((names[node], reason) for node in nodes)
        if runs and runs[-1][0] == "torch":
            runs[-1][1].extend(nodes)
        else:
            runs.append(("torch", nodes))
    blocks = tuple(
        Block(block_name(kind, index), kind, tuple([names[node] for node in sorted(nodes)]))
        for index, (kind, nodes) in enumerate(runs)
    )
    return Partition(
        lowering.lowered, settings, blocks, reasons, tuple(_warnings(lowering, settings))
    )


def index_graph(lowering: LoweredModel, settings: Settings, blocked: Container[str]) -> IndexGraph:
    topology = _topology(lowering)
    supported = [name not in blocked for name in topology.names]
    minimum = 0 if settings.require_full_compilation else settings.min_block_size
    weights = _weights(lowering, settings, topology.weights)
    weights = _given_to_leaders(weights, topology.leaders)
    inputs, users, attached = topology.inputs, topology.users, topology.attached
    graph = IndexGraph(inputs, users, supported, weights, attached, minimum, topology.leaders)
    if slower := speed_reasons(lowering, settings):
        return graph._replace(slower=[n for n, name in enumerate(topology.names) if name in slower])
    return graph


def _given_to_leaders(weights: list[int], led_by: dict[int, int]) -> list[int]:
    moved = list(weights)
    for node, leader in led_by.items():
        moved[leader] += moved[node]
        moved[node] = 0
    return moved


def _topology(lowering: LoweredModel) -> _Topology:
    if lowering not in _TOPOLOGIES:
        ops = lowering.lowered.ops
        number = {node.name: index for index, node in enumerate(ops)}
        inputs = [[number[name] for name in node.inputs if name in number] for node in ops]
        acting = [number[node.name] for node in ops if lowering.verdicts[node.name].has_effects]
        for earlier, later in pairwise(acting):
            inputs[later].append(earlier)
        users: list[list[int]] = [[] for _ in ops]
        for user, sources in enumerate(inputs):
            for source in sources:
                users[source].append(user)
        producers = [number[producer_of(lowering.lowered, node).name] for node in ops]
        attached = [producer != index for index, producer in enumerate(producers)]
        # Advice asks what would follow without a break, and then it adds nothing to a block.
        weights = [
            0 if n.op == GRAPH_BREAK else int(lowering.verdicts[n.name].computes) for n in ops
        ]
        led_by = {number[node]: number[by] for node, by in leaders(lowering.lowered).items()}
        _TOPOLOGIES[lowering] = _Topology(
            list(number), inputs, users, attached, producers, weights, led_by
        )
    return _TOPOLOGIES[lowering]


def _weights(lowering: LoweredModel, settings: Settings, plain: list[int]) -> list[int]:
    if not (settings.non_compute_ops or settings.single_node_ops):
        return plain
    idle, single = OpMatcher(settings.non_compute_ops), OpMatcher(settings.single_node_ops)
    return [
        EXEMPT if single.matches(node) else 0 if idle.matches(node) else weight
        for node, weight in zip(lowering.lowered.ops, plain)
    ]


def _too_small(graph: IndexGraph, topology: _Topology, nodes: Iterable[int], size: int) -> Reason:
    around = {other for node in nodes for other in (*graph.inputs[node], *graph.users[node])}
    blocked = {topology.producers[node] for node in around if not graph.supported[node]}
    cutters = [topology.names[node] for node in sorted(blocked)]
    message = f"Its block has {plural(size, 'compute node')}; min_block_size is {graph.minimum}."
    remedies = [f"lower min_block_size to {size}" if size else "list one op with --single-node-op"]
    if cutters:
        message += f" It is cut off by {listed(cutters)}."
        remedies.append(f"get {cutters[0]} into TensorRT")
    remedy = ", or ".join(remedies)
    return Reason("small_block", message, f"{remedy[0].upper()}{remedy[1:]}.")


def _warnings(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    yield from lowering.warnings
    yield from unmatched_warnings(lowering, settings)
    size_was_set = settings.min_block_size != OPTIONS["min_block_size"].default
    if settings.require_full_compilation and size_was_set:
        yield f"require_full_compilation overrides min_block_size {settings.min_block_size}."
    if not lowering.lowered.ops:
        yield "The lowered graph has no operators, so there is nothing to compile."
