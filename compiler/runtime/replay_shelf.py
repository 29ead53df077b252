"""Which kinds of call get a CUDA graph. Each graph holds memory, so only a few are kept."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

MOST_KEPT = 8
RECENT_CALLS = 64
IDLE_CALLS = 256
"""A graph gives way only if it has lain unused for so long, or calls in a cycle would thrash."""

T = TypeVar("T")


class Shelf(Generic[T]):
    """A kind of call earns a place once ``repeats`` of the recent calls without one were of it."""

    def __init__(self, repeats: int) -> None:
        self.kept: dict[Hashable, T] = {}
        self._repeats, self._calls = repeats, 0
        self._last_used: dict[Hashable, int] = {}
        self._missed: deque[Hashable] = deque(maxlen=RECENT_CALLS)

    @property
    def is_full(self) -> bool:
        return len(self.kept) >= MOST_KEPT

    def find(self, key: Hashable) -> T | None:
        if (found := self.kept.get(key)) is not None:
            self._last_used[key] = self._calls = self._calls + 1
        return found

    def earns_place(self, key: Hashable) -> bool:
        """Counts a call that ``find`` had nothing for."""
        self._calls += 1
        self._missed.append(key)
        if self._missed.count(key) < self._repeats:
            return False
        return not self.is_full or self._calls - min(self._last_used.values()) > IDLE_CALLS

    def keep(self, key: Hashable, item: T) -> None:
        if self.is_full:
            oldest = min(self._last_used, key=self._last_used.__getitem__)
            del self._last_used[oldest], self.kept[oldest]
        self.kept[key], self._last_used[key] = item, self._calls
