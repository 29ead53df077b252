"""The two partitioners, on a graph of integers.

Each gives every node a slot. Slots run in order: odd ones are engines, even ones PyTorch. No node
is in an earlier slot than its inputs, so there is never a cycle between blocks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple


class IndexGraph(NamedTuple):
    """Nodes are numbered in execution order."""

    inputs: Sequence[Sequence[int]]
    users: Sequence[Sequence[int]]
    supported: Sequence[bool]
    weights: Sequence[int]
    """What each node adds to its block's size."""
    attached: Sequence[bool]
    """True for a node that must share its first input's slot."""
    minimum: int


def adjacency(problem: IndexGraph) -> list[int]:
    """Alternate between all that PyTorch can run by now and all that TensorRT can.

    That puts each node in its earliest possible slot. Each engine is then forced by a path through
    the one before it, so no partition of the supported nodes has fewer.
    """
    slots: list[int] = []
    for inputs, supported in zip(problem.inputs, problem.supported):
        slot = 0
        for source in inputs:
            if slots[source] > slot:
                slot = slots[source]
        slots.append(slot + ((slot & 1) != supported))
    return slots


def global_merge(problem: IndexGraph) -> list[int]:
    """Begin as adjacency does, then move nodes across branches into later engines.

    A node leaves a block that is too small for any engine that runs before its users do. It
    leaves a sound block only to join all of its users, when that makes no further tensor cross.
    """
    slots = adjacency(problem)
    sizes = block_sizes(problem, slots)
    engine_at = _latest_engines(sizes, problem.minimum, max(slots, default=0) + 1)
    last = len(engine_at) - 1
    for node in reversed(range(len(slots))):
        if problem.attached[node]:
            continue
        group, users = _with_attached(problem, node)
        own, limit = slots[node], min([slots[user] for user in users], default=last)
        if limit == own:
            continue
        weight = sum(problem.weights[member] for member in group)
        if not problem.supported[node]:
            target = limit & ~1  # as late as it can be, which frees its inputs to move
        elif engine_at[own] != own:
            target = engine_at[limit]
        elif sizes[own] - weight >= problem.minimum and _is_stray(problem, slots, node, users):
            target = limit if engine_at[limit] == limit else own
        else:
            continue
        if target > own:
            sizes[own] -= weight
            sizes[target] += weight
            for member in group:
                slots[member] = target
    return slots


PARTITIONERS: dict[str, Callable[[IndexGraph], list[int]]] = {
    "adjacency": adjacency,
    "global": global_merge,
}


def block_sizes(problem: IndexGraph, slots: Sequence[int]) -> Counter[int]:
    sizes = Counter(dict.fromkeys(slots, 0))
    for slot, weight in zip(slots, problem.weights):
        sizes[slot] += weight
    return sizes


def _latest_engines(sizes: Counter[int], minimum: int, last: int) -> list[int]:
    """For each slot, the latest one up to it that is large enough to be an engine, or -1."""
    latest, found = -1, []
    for slot in range(last + 1):
        if slot & 1 and slot in sizes and sizes[slot] >= minimum:
            latest = slot
        found.append(latest)
    return found


def _with_attached(problem: IndexGraph, node: int) -> tuple[list[int], list[int]]:
    """A node with those attached to it, and their other users."""
    group, users = [node], list[int]()
    for member in group:
        for user in problem.users[member]:
            is_attached = problem.attached[user] and problem.inputs[user][0] == member
            (group if is_attached else users).append(user)
    return group, users


def _is_stray(problem: IndexGraph, slots: Sequence[int], node: int, users: Sequence[int]) -> bool:
    """Whether a node has no tie to its own block, and all of its users are in one other."""
    alone = all(slots[source] != slots[node] for source in problem.inputs[node])
    return alone and len({slots[user] for user in users}) == 1
