"""A model's dynamic sizes and their ranges, in words and as data."""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.base.text import listed
from compiler.graph.ranges import Ranges
from compiler.graph.symbols import Symbol
from trtviz.text.tables import table


def agreeing(symbols: Sequence[Symbol]) -> Iterator[tuple[Symbol, list[str]]]:
    """One symbol for each set that must be equal, with the other axes that follow its range."""
    seen = set[str]()
    for symbol in symbols:
        if symbol.name not in seen:
            seen.update(symbol.partners)
            group = [symbol, *(other for other in symbols if other.name in symbol.partners)]
            labels = dict.fromkeys(axis.label for member in group for axis in member.axes)
            yield symbol, [label for label in labels if label != symbol.label]


def dynamic_size_lines(symbols: Sequence[Symbol], ranges: Ranges) -> Iterator[str]:
    rows, unbounded = [], []
    for symbol, others in agreeing(symbols):
        low, opt, high = ranges[symbol.name].along(symbol.axis)
        remarks = [f"in steps of {symbol.axis.scale}"] if symbol.axis.scale > 1 else []
        remarks += [f"for {listed(others, 3)}"] if others else []
        rows.append((symbol.label, f"min {low}", f"opt {opt}", f"max {high}", "; ".join(remarks)))
        unbounded += [f"{symbol.label}={low}:{opt}:{high}"] if symbol.max is None else []
    yield from table(rows, "<<<<<")
    if unbounded:
        names = listed(text.partition("=")[0] for text in unbounded)
        yield f"  Unbounded as exported: {names}. Set a range as in --shape-range {unbounded[0]}"


def dynamic_sizes_data(symbols: Sequence[Symbol], ranges: Ranges) -> list[dict[str, Any]]:
    return [
        {
            "name": symbol.label,
            "label": symbol.label,
            "axes": [axis.label for axis in symbol.axes],
            **ranges[symbol.name].along(symbol.axis)._asdict(),
            "unbounded": symbol.max is None,
        }
        for symbol in symbols
    ]
