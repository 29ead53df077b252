"""Ways to find the nodes that make a list of nodes fail.

Each is a generator that gets its verdicts with ``yield from``, so it holds no more than the logic.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from compiler.base.searching import Asking, Element, fewest

Nodes = tuple[str, ...]
MOST_TOGETHER = 4
"""An error that needs more nodes than this builds up along the way, and no few are to blame."""


class Fails(Protocol):
    def __call__(self, nodes: Nodes, suspects: Nodes, joined: bool = False) -> Asking[Nodes]:
        """The nodes that were tried if they fail, else none.

        ``joined`` also tries the suspects that lie between them, to keep them in one engine.
        """


class CulpritGroup(NamedTuple):
    """Culprits that fail together, and the smallest subgraph found that shows it."""

    culprits: Nodes
    subgraph: Nodes


def binary(pool: Nodes, fails: Fails) -> Asking[CulpritGroup | None]:
    """Where the first half passes, the second is taken to fail. The last node left is tried."""
    known = window = pool
    while len(window) > 1:
        half = window[: len(window) // 2]
        if (yield from fails(half, window)):
            known = window = half
        else:
            window = window[len(half) :]
    if (yield from fails(window, window)):
        return CulpritGroup(window, window)
    return (yield from together(known, fails))


def sequential(pool: Nodes, fails: Fails) -> Asking[CulpritGroup | None]:
    for index, name in enumerate(pool):
        if (yield from fails((name,), pool[index:])):
            return CulpritGroup((name,), (name,))
    return (yield from together(pool, fails))


def accumulate(pool: Nodes, fails: Fails) -> Asking[CulpritGroup | None]:
    for end in range(1, len(pool) + 1):
        if (yield from fails(pool[:end], pool[end - 1 :])):
            return (yield from _ending_with_a_culprit(pool[:end], fails))
    return None


STRATEGIES: dict[str, Callable[[Nodes, Fails], Asking[CulpritGroup | None]]] = {
    "binary": binary,
    "sequential": sequential,
    "accumulate": accumulate,
}


def together(window: Nodes, fails: Fails) -> Asking[CulpritGroup | None]:
    """For a fault that no node has by itself: shrink the window from its end, then its start."""
    if not (yield from fails(window, window)):
        return None
    end = yield from fewest(len(window), lambda count, most: fails(window[:count], window[:most]))
    return (yield from _ending_with_a_culprit(window[:end], fails))


def smallest(
    items: Sequence[Element], suffices: Callable[[list[Element]], Asking[bool]]
) -> Asking[list[Element]]:
    """A part of ``items`` that suffices, and can spare no item. The last ones go first."""
    kept, size = list(items), max(len(items) // 2, 1)
    while True:
        count = len(kept)
        for end in range(count, 0, -size):
            rest = kept[: max(end - size, 0)] + kept[end:]
            if rest and (yield from suffices(rest)):
                kept = rest
        if size == 1 and len(kept) == count:
            return kept
        # Where no large part can go, most of the rest is needed too.
        size = max(size // (2 if len(kept) < count else 4), 1)


def _ending_with_a_culprit(window: Nodes, fails: Fails) -> Asking[CulpritGroup]:
    if (yield from fails(window[-1:], window)):
        return CulpritGroup(window[-1:], window[-1:])
    size = yield from fewest(len(window), lambda n, most: fails(window[-n:], window[-most:]))
    return (yield from _with_both_ends(window[-size:], fails))


def _with_both_ends(window: Nodes, fails: Fails) -> Asking[CulpritGroup]:
    """Both ends of the window are needed. Find what else is."""
    needed, middle = {window[0], window[-1]}, window[1:-1]

    def in_order(more: Nodes = ()) -> Nodes:
        return tuple(name for name in window if name in needed or name in more)

    while len(needed) <= MOST_TOGETHER:
        if not middle:
            return CulpritGroup(in_order(), (yield from fails(in_order(), window, True)) or window)
        if tried := (yield from fails(in_order(), window, True)):
            return CulpritGroup(in_order(), tried)
        count = yield from fewest(
            len(middle),
            lambda n, _, middle=middle: fails(in_order(middle[:n]), window, True),  # type: ignore[misc]
        )
        needed.add(middle[count - 1])
        middle = middle[: count - 1]
    return CulpritGroup((window[0], window[-1]), window)
