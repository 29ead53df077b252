"""The search for barriers that cure a wrong engine, for bisect and the known-answer check.

Whether nodes fuse hangs on all that is around them, so every trial is of the whole engine. A fault
recurs in each layer, so a barrier is tried after one op of a module in all its repeats at once.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from compiler.base.searching import Asking, earliest_needed
from compiler.graph.snapshot import GETITEM, Node
from compiler.partition.barriers import takes_barrier
from compiler.partition.costs import OptSizes
from compiler.partition.places import Places

Names = tuple[str, ...]


class BarrierSearch:
    """``nodes`` come in the order in which they run, and include those in bodies."""

    def __init__(self, nodes: Iterable[Node], sizes: OptSizes) -> None:
        own = [node for node in nodes if not node.is_inserted_cast and node.op != GETITEM]
        self._bytes = {n.name: sizes.bytes_of(n.value) for n in own if takes_barrier(n)}
        total, places = sum(self._bytes.values()) or 1, Places(own)
        self._groups = [
            places.kin(role, lambda names: self._cost(names) / total) for role in places.peers
        ]

    def cheapest(
        self, among: Iterable[str], cures: Callable[[Names], Asking[bool]]
    ) -> Asking[Names]:
        """The nodes to put a barrier after. Empty if not even one after each of them cures."""
        allowed = self._bytes.keys() & among
        groups = {tuple(name for name in group if name in allowed) for group in self._groups}
        # A barrier copies its node's result.
        ranked = sorted(groups - {()}, key=lambda group: (self._cost(group), group))
        needed = yield from earliest_needed(ranked, lambda tried: cures(self._in_order(tried)))
        return self._in_order(needed)

    def cheapest_in(self, trials: int, cures: Callable[[Names], bool]) -> Names:
        """The same among all nodes. If the trials run out, it is the last that cured."""

        def ask(barriers: Names) -> Asking[bool]:
            return (yield barriers)

        search, answer, best = self.cheapest(self._bytes, ask), cache(cures), Names()
        with suppress(StopIteration):
            tried = next(search)
            while answer.cache_info().currsize < trials:
                if answer(tried):
                    best = tried
                tried = search.send(answer(tried))
        return best

    def _cost(self, names: Iterable[str]) -> int:
        return sum(self._bytes.get(name, 0) for name in names)

    def _in_order(self, groups: Sequence[Names]) -> Names:
        wanted = {name for group in groups for name in group}
        return tuple(name for name in self._bytes if name in wanted)
