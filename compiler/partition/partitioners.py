"""The two partitioners, on a graph of integers.

Each gives every node a slot. Slots run in order: odd ones are engines, even ones PyTorch. No node
is in an earlier slot than its inputs, so there is never a cycle between blocks.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple


class IndexGraph(NamedTuple):
    """A graph as the partitioners see it, with its nodes numbered in execution order."""

    inputs: Sequence[Sequence[int]]
    users: Sequence[Sequence[int]]
    supported: Sequence[bool]
    weights: Sequence[int]
    """What each node adds to its block's size."""
    attached: Sequence[bool]
    """True for a node that must share its first input's slot."""
    minimum: int
    leaders: Mapping[int, int] = MappingProxyType({})
    """Nodes that must share a later node's slot. Each has no weight, and no user outside."""
    slower: Sequence[int] = ()
    """Nodes that are quicker in PyTorch. Only ``speed_splits.assign`` heeds them."""


class Assignment(NamedTuple):
    slots: list[int]
    accepted_sizes: Sequence[int] = ()
    """The block sizes that a decision relied on to reach the minimum.

    Every larger minimum up to the least of them gives the same slots, so a sweep can skip those.
    """


def is_engine_slot(slot: int) -> bool:
    return slot % 2 == 1


def adjacency(graph: IndexGraph) -> Assignment:
    """Alternate between all that PyTorch can run by now and all that TensorRT can.

    That puts each node in its earliest possible slot. Each engine is then forced by a path through
    the one before it, so no partition of the supported nodes has fewer.
    """
    slots: list[int] = []
    for inputs, supported in zip(graph.inputs, graph.supported):
        slot = 0
        for source in inputs:
            if slots[source] > slot:
                slot = slots[source]
        fits = is_engine_slot(slot) == supported
        slots.append(slot if fits else slot + 1)
    for node, leader in graph.leaders.items():
        slots[node] = slots[leader]
    return Assignment(slots)


def global_merge(graph: IndexGraph) -> Assignment:
    """Begin as adjacency does, then move nodes across branches into later engines.

    A node leaves a block that is too small for any engine that runs before its users do. It
    leaves a sound block only to join all of its users, when that makes no further tensor cross.
    """
    slots = adjacency(graph).slots
    sizes = block_sizes(graph, slots)
    engines = engine_sizes(sizes, graph.minimum)
    accepted_sizes = list(engines.values())
    engine_at = _latest_engines(engines, max(slots, default=0) + 1)
    last = len(engine_at) - 1
    for node in reversed(range(len(slots))):
        if node in graph.leaders:
            slots[node] = slots[graph.leaders[node]]
        if graph.attached[node] or node in graph.leaders:
            continue
        group, users = _with_attached(graph, node)
        own, limit = slots[node], min([slots[user] for user in users], default=last)
        if limit == own:
            continue
        weight = sum(graph.weights[member] for member in group)
        if not graph.supported[node]:
            # As late as it can be, which frees its inputs to move.
            target = limit - 1 if is_engine_slot(limit) else limit
        elif engine_at[own] != own:
            target = engine_at[limit]
        elif sizes[own] - weight >= graph.minimum and _is_stray(graph, slots, node, users):
            accepted_sizes.append(sizes[own] - weight)
            target = limit if engine_at[limit] == limit else own
        else:
            continue
        if target > own:
            sizes[own] -= weight
            sizes[target] += weight
            for member in group:
                slots[member] = target
    return Assignment(slots, accepted_sizes)


PARTITIONERS: dict[str, Callable[[IndexGraph], Assignment]] = {
    "adjacency": adjacency,
    "global": global_merge,
}


def block_sizes(graph: IndexGraph, slots: Sequence[int]) -> Counter[int]:
    sizes = Counter(dict.fromkeys(slots, 0))
    for slot, weight in zip(slots, graph.weights):
        sizes[slot] += weight
    return sizes


def engine_sizes(sizes: Mapping[int, int], minimum: int) -> dict[int, int]:
    """The slots that are large enough to become engines, each with its size."""
    return {slot: size for slot, size in sizes.items() if is_engine_slot(slot) and size >= minimum}


def _latest_engines(engines: Container[int], last: int) -> list[int]:
    """For each slot, the latest one up to it that is large enough to be an engine, or -1."""
    latest, found = -1, []
    for slot in range(last + 1):
        if slot in engines:
            latest = slot
        found.append(latest)
    return found


def _with_attached(graph: IndexGraph, node: int) -> tuple[list[int], list[int]]:
    """A node with those attached to it, and their other users."""
    group, users = [node], list[int]()
    for member in group:
        for user in graph.users[member]:
            is_attached = graph.attached[user] and graph.inputs[user][0] == member
            (group if is_attached else users).append(user)
    return group, users


def _is_stray(graph: IndexGraph, slots: Sequence[int], node: int, users: Sequence[int]) -> bool:
    """Whether a node has no tie to its own block, and all of its users are in one other."""
    alone = all(slots[source] != slots[node] for source in graph.inputs[node])
    return alone and len({slots[user] for user in users}) == 1
