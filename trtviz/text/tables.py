"""Columns of text."""

from collections.abc import Iterable, Iterator, Sequence

from compiler.base.text import printable


def table(rows: Iterable[Sequence[object]], alignments: str) -> Iterator[str]:
    """Indented lines. ``alignments`` has a ``<`` or a ``>`` for each column."""
    cells = [[f"{c:,}" if isinstance(c, int) else printable(str(c)) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths))
        yield ("  " + "  ".join(padded)).rstrip()
