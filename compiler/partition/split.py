"""Partitioning: from an analysis and settings to blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from compiler.base.text import listed, plural
from compiler.graph.lowered import LoweredModel, Reason
from compiler.graph.snapshot import GETITEM
from compiler.partition.matching import OpMatcher
from compiler.partition.partitioners import PARTITIONERS, IndexGraph, block_sizes
from compiler.partition.result import Block, Partition, Placement, block_name
from compiler.partition.rules import blocked_nodes, unmatched_warnings
from compiler.settings.options import OPTIONS, Settings

EXEMPT = 1 << 40
"""The weight of a node on the single-node list: enough for any minimum."""


class Wiring(NamedTuple):
    """The part of a problem that no setting changes, worked out once per analysis."""

    names: list[str]
    inputs: list[list[int]]
    users: list[list[int]]
    attached: list[bool]
    weights: list[int]


_WIRINGS: WeakKeyDictionary[LoweredModel, Wiring] = WeakKeyDictionary()


def partition(lowering: LoweredModel, settings: Settings) -> Partition:
    reasons = blocked_nodes(lowering, settings)
    problem = problem_of(lowering, settings, reasons)
    slots = PARTITIONERS[settings.partitioner](problem)
    sizes, names = block_sizes(problem, slots), _wiring(lowering).names
    members: dict[int, list[int]] = defaultdict(list)
    for node, slot in enumerate(slots):
        members[slot].append(node)
    runs: list[tuple[Placement, list[int]]] = []
    for slot, nodes in sorted(members.items()):
        if slot & 1 and sizes[slot] >= problem.minimum:
            runs.append(("tensorrt", nodes))
            continue
        if slot & 1:
            reason = _too_small(problem, names, nodes, sizes[slot])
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


def problem_of(lowering: LoweredModel, settings: Settings, blocked: Container[str]) -> IndexGraph:
    wiring = _wiring(lowering)
    supported = [name not in blocked for name in wiring.names]
    minimum = 0 if settings.require_full_compilation else settings.min_block_size
    weights = _weights(lowering, settings, wiring.weights)
    return IndexGraph(wiring.inputs, wiring.users, supported, weights, wiring.attached, minimum)


def _wiring(lowering: LoweredModel) -> Wiring:
    if lowering not in _WIRINGS:
        ops = lowering.lowered.ops
        number = {node.name: index for index, node in enumerate(ops)}
        inputs = [[number[name] for name in node.inputs if name in number] for node in ops]
        users: list[list[int]] = [[] for _ in ops]
        for user, sources in enumerate(inputs):
            for source in sources:
                users[source].append(user)
        attached = [node.op == GETITEM and node.inputs[0] in number for node in ops]
        weights = [int(lowering.verdicts[node.name].computes) for node in ops]
        _WIRINGS[lowering] = Wiring(list(number), inputs, users, attached, weights)
    return _WIRINGS[lowering]


def _weights(lowering: LoweredModel, settings: Settings, plain: list[int]) -> list[int]:
    if not (settings.non_compute_ops or settings.single_node_ops):
        return plain
    idle, single = OpMatcher(settings.non_compute_ops), OpMatcher(settings.single_node_ops)
    return [
        EXEMPT if single.matches(node) else 0 if idle.matches(node) else weight
        for node, weight in zip(lowering.lowered.ops, plain)
    ]


def _too_small(
    problem: IndexGraph, names: Sequence[str], nodes: Iterable[int], size: int
) -> Reason:
    around = {other for node in nodes for other in (*problem.inputs[node], *problem.users[node])}
    cutters = sorted({_head(problem, node) for node in around if not problem.supported[node]})
    message = f"Its block has {plural(size, 'compute node')}; min_block_size is {problem.minimum}."
    remedies = [f"lower min_block_size to {size}" if size else "list one op with --single-node-op"]
    if cutters:
        message += f" It is cut off by {listed(names[node] for node in cutters)}."
        remedies.append(f"get {names[cutters[0]]} into TensorRT")
    remedy = ", or ".join(remedies)
    return Reason("small_block", message, f"{remedy[0].upper()}{remedy[1:]}.")


def _head(problem: IndexGraph, node: int) -> int:
    while problem.attached[node]:
        node = problem.inputs[node][0]
    return node


def _warnings(lowering: LoweredModel, settings: Settings) -> Iterator[str]:
    yield from lowering.warnings
    yield from unmatched_warnings(lowering, settings)
    size_was_set = settings.min_block_size != OPTIONS["min_block_size"].default
    if settings.require_full_compilation and size_was_set:
        yield f"require_full_compilation overrides min_block_size {settings.min_block_size}."
    if not lowering.lowered.ops:
        yield "The lowered graph has no operators, so there is nothing to compile."
