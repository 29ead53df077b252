"""Bars made of text, for the command line and the TUI alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compiler.base.text import percent
from compiler.partition.advice import SweepPoint

EIGHTHS = " ▏▎▍▌▋▊▉"


class SweepRow(NamedTuple):
    """One point of the sweep, as the cells of a plot."""

    sizes: str
    engines: str
    engines_bar: str
    coverage: str
    coverage_bar: str
    is_current: bool

    @property
    def cells(self) -> tuple[str, ...]:
        return self.sizes, self.engines, self.engines_bar, self.coverage, self.coverage_bar


def bar(part: float, whole: float, cells: int) -> str:
    """Exactly ``cells`` wide. Anything more than nothing shows."""
    eighths = max(round(8 * cells * min(part / whole, 1)), 1) if part > 0 and whole > 0 else 0
    full, rest = divmod(eighths, 8)
    return ("█" * full + EIGHTHS[rest])[:cells].ljust(cells)


def sweep_rows(
    points: Sequence[SweepPoint], nodes: int, current: int, cells: int
) -> Iterator[SweepRow]:
    most = max((point.engines for point in points), default=0)
    ends = [point.min_block_size - 1 for point in points[1:]]
    for (size, engines, placed), end in zip(points, [*ends, None]):
        yield SweepRow(
            _sizes_text(size, end),
            f"{engines:,}",
            bar(engines, most, cells),
            percent(placed, nodes),
            bar(placed, nodes, cells),
            size <= current <= (end or current),
        )


def _sizes_text(first: int, last: int | None) -> str:
    if last is None:
        return f"{first}+"
    return f"{first}-{last}" if last > first else f"{first}"
