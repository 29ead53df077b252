"""Pairing the items of two sequences, in order, for the greatest score."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
SLACK = 24
"""How far pairs may lie off the diagonal, beyond the difference of the lengths."""
MOST_CELLS = 1_000_000


def align(
    old: Sequence[Item], new: Sequence[Item], score: Callable[[Item, Item], float]
) -> Iterator[tuple[Item, Item]]:
    """The pairs, last first. Items that score 0 are never paired.

    Only a band of the table is filled, so that long sequences of like items stay quick.
    """
    if not old or not new:
        return
    # For each old item and each count of new ones: the best total, and whether it pairs the two.
    rows: list[dict[int, tuple[float, bool]]] = []
    totals = [0.0] * (len(new) + 1)
    filled = 0
    for item, band in zip(old, _bands(len(old), len(new))):
        totals[filled + 1 : band.stop] = [totals[filled]] * (band.stop - filled - 1)
        filled, row, diagonal = band.stop - 1, {}, totals[band.start - 1]
        for count in band:
            gain, unpaired = score(item, new[count - 1]), max(totals[count], totals[count - 1])
            is_paired = gain > 0 and diagonal + gain > unpaired
            best = diagonal + gain if is_paired else unpaired
            diagonal, totals[count] = totals[count], best
            row[count] = (best, is_paired)
        rows.append(row)
    count = len(new)
    for item, row in zip(reversed(old), reversed(rows)):
        count = min(count, next(reversed(row)))
        while count - 1 in row and row[count - 1][0] == row[count][0]:
            count -= 1
        if count in row and row[count][1]:
            count -= 1
            yield item, new[count]


def _bands(rows: int, columns: int) -> Iterator[range]:
    """The columns to fill in each row, counted from 1."""
    reach = min(abs(rows - columns) + SLACK, MOST_CELLS // (2 * rows) + columns // rows + SLACK)
    for row in range(1, rows + 1):
        middle = row * columns // rows
        yield range(max(middle - reach, 1), min(middle + reach, columns) + 1)
