"""The gutter: a graph's edges in lanes, as `git log --graph` draws commits.

Lanes are worked out only around the rows on screen. That is possible because an edge of more
than ``REACH`` rows gets no lane, which also keeps a mask that feeds every layer from holding one.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

REACH = 120
RUN_UP = 2 * REACH
"""Rows worked out ahead of the first one shown, enough for its lanes to have settled."""
CHUNK = 60


class LaneCell(NamedTuple):
    glyph: str
    owner: int | None = None
    """The row whose value runs through this cell."""


class Gutter(NamedTuple):
    cells: tuple[LaneCell, ...]
    """Two for each lane: the lane, and the gap to its right."""
    column: int
    """The lane of the row's own node."""
    has_hidden_input: bool


class Lanes:
    def __init__(self, count: int, sources: Callable[[int], Collection[int]], cap: int) -> None:
        """``sources`` gives the earlier rows that a row reads."""
        self.cap, self.width = cap, 1
        self._count, self._sources = count, sources
        self._restart(0)

    def __getitem__(self, row: int) -> Gutter:
        self.prepare(row, row)
        return self._gutters[row - self._start]

    def prepare(self, first: int, last: int) -> None:
        """Work out these rows, so that ``width`` covers them."""
        end = self._start + len(self._gutters)
        if first < self._settled or first > end + RUN_UP:
            self._restart(max(first - RUN_UP - CHUNK, 0))
            end = self._start
        if last >= end:
            for row in range(end, min(last + CHUNK, self._count)):
                self._gutters.append(self._advance(row))

    def _restart(self, start: int) -> None:
        self._start = self._scanned = start
        self._settled = start and start + RUN_UP
        self._gutters: list[Gutter] = []
        self._owners: list[int | None] = [None] * self.cap
        self._last_use: dict[int, int] = {}
        self._read: dict[int, Collection[int]] = {}

    def _scan(self, end: int) -> None:
        for row in range(self._scanned, min(end, self._count)):
            self._read[row] = self._sources(row)
            for source in self._read[row]:
                if row - source <= REACH:
                    self._last_use[source] = row
        self._scanned = max(end, self._scanned)

    def _advance(self, row: int) -> Gutter:
        self._scan(row + REACH + 1)
        sources, before = self._read.pop(row), self._owners
        joining = [lane for lane, owner in enumerate(before) if owner in sources]
        after = [None if o is None or self._last_use[o] <= row else o for o in before]
        ending = [lane for lane in joining if after[lane] is None]
        column = ending[0] if ending else self._free_lane(after)
        after[column] = row if row in self._last_use else None
        self._owners = after
        cells = _cells(row, column, joining, before, after)
        self.width = max(self.width, len(cells) // 2)
        drawn = len(joining) - (column in joining and not ending)
        return Gutter(cells, column, drawn < len(sources))

    def _free_lane(self, owners: list[int | None]) -> int:
        # Right under another node, a node would seem to read it.
        above = self._gutters[-1].column if self._gutters else None
        free = [lane for lane, owner in enumerate(owners) if owner is None]
        if free:
            return next((lane for lane in free if lane != above), free[0])
        return min(range(self.cap), key=lambda lane: owners[lane] or 0)


def _cells(
    row: int, column: int, joining: list[int], before: list[int | None], after: list[int | None]
) -> tuple[LaneCell, ...]:
    left, right = min([column, *joining]), max([column, *joining])
    last = max([right, *(lane for lane, owner in enumerate(before) if owner is not None)])
    cells = []
    for lane in range(last + 1):
        gap = (
            LaneCell("─", before[left if lane < column else right])
            if left <= lane < right
            else BLANK
        )
        if lane == column:
            cell = LaneCell("●", row)
        elif lane in joining:
            corners = "╰┴╯" if after[lane] is None else "├┼┤"
            cell = LaneCell(corners[0 if lane == left else 2 if lane == right else 1], before[lane])
        else:
            cell = gap if before[lane] is None else LaneCell("│", before[lane])
        cells += [cell, gap]
    return tuple(cells)


BLANK = LaneCell(" ")
