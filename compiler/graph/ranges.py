"""The sizes that a dynamic model is built for: min, opt and max."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.graph.allowed_sizes import MAX_CORNER_SYMBOLS, TURNING, allowed_point, trimmed
from compiler.graph.expressions import evaluate, holds, symbols_in
from compiler.graph.values import SizeExpression

UNBOUNDED_FACTOR = 8
UNBOUNDED_FLOOR = 64
MAX_POINTS = 4096
LARGEST_SIZE = 2**62
OVERRIDE = re.compile(r"\s*(.+?)\s*=\s*(\d+):(?:(\d+):)?(\d+)\s*")


class Symbol(NamedTuple):
    """A dynamic size of the model's inputs, as it was exported."""

    name: str
    label: str
    """Where it first appears, such as ``input_ids.1`` for that input's axis 1."""
    min: int
    max: int | None
    example: int | None
    may_be_empty: bool = False
    """Whether its default range starts at 0."""
    guards: tuple[str, ...] = ()
    """What export assumed about this size, alone or with others."""

    def guarded_by(self, guards: Iterable[str]) -> "Symbol":
        return self._replace(guards=tuple(g for g in guards if self.name in symbols_in(g)))


class Range(NamedTuple):
    min: int
    opt: int
    max: int

    def __str__(self) -> str:
        return f"{self.min}:{self.opt}:{self.max}"


Ranges = Mapping[str, Range]


def resolve_ranges(symbols: Iterable[Symbol], overrides: Iterable[str] = ()) -> dict[str, Range]:
    """Each symbol's range: as exported, unless an override such as ``s0=1:8:32`` names it.

    The optimums satisfy the export's guards together, and the ends that break them are cut off.
    """
    return dict(_resolved(tuple(symbols), tuple(overrides)))


@lru_cache(maxsize=64)
def _resolved(symbols: tuple[Symbol, ...], overrides: tuple[str, ...]) -> Ranges:
    known = {key: symbol for symbol in symbols for key in (symbol.name, symbol.label)}
    ranges = {symbol.name: _default_range(symbol) for symbol in symbols}
    for text in overrides:
        name, low, opt, high = parse_override(text)
        if name not in known:
            choices = f"It has {', '.join(known)}." if known else "Its shapes are all fixed."
            hint = did_you_mean(name, known)
            raise InputError(f"The model has no dynamic size {name!r}. {choices}{hint}")
        ranges[known[name].name] = _narrowed(known[name], low, opt, high)
    return _within_guards(ranges, symbols)


def _within_guards(ranges: Ranges, symbols: Sequence[Symbol]) -> Ranges:
    guards = list(dict.fromkeys(guard for symbol in symbols for guard in symbol.guards))
    if not guards:
        return ranges
    spans = {name: range(span.min, span.max + 1) for name, span in ranges.items()}
    wanted = {name: span.opt for name, span in ranges.items()}
    if (point := allowed_point(wanted, spans, guards)) is None:
        broken = next(guard for guard in guards if not holds(guard, wanted))
        involved = (symbol for symbol in symbols if broken in symbol.guards)
        given = " and ".join(f"{s.label} ({s.name}) in {ranges[s.name]}" for s in involved)
        raise InputError(
            f"Export assumed that {broken}, and no sizes were found for {given} that satisfy "
            "this and its other assumptions. Give --shape-range an OPT that does."
        )
    for name in spans:
        spans[name] = trimmed(name, point, spans, guards)
    return {name: Range(span[0], point[name], span[-1]) for name, span in spans.items()}


def parse_override(text: str) -> tuple[str, int, int | None, int]:
    found = OVERRIDE.fullmatch(text)
    if not found:
        raise InputError(f"Cannot read the shape range {text!r}. Write NAME=MIN:OPT:MAX.")
    low, high = int(found[2]), int(found[4])
    opt = None if found[3] is None else int(found[3])
    if not low <= (low if opt is None else opt) <= high:
        raise InputError(f"The shape range {text!r} is out of order. Write NAME=MIN:OPT:MAX.")
    if high > LARGEST_SIZE:
        raise InputError(f"The shape range {text!r} is larger than any tensor. Lower its MAX.")
    return found[1], low, opt, high


def range_of(size: SizeExpression, ranges: Ranges) -> Range:
    """The range of a derived size."""
    if isinstance(size, int):
        return Range(size, size, size)
    return _derived(size, tuple((name, ranges[name]) for name in sorted(set(symbols_in(size)))))


def axis_range(size: SizeExpression, ranges: Ranges) -> Range:
    """The range of a tensor's axis. ``s0 - s1`` is negative only where no call can be."""
    return Range(*(max(bound, 0) for bound in range_of(size, ranges)))


@lru_cache(maxsize=4096)
def _derived(size: str, ranges: tuple[tuple[str, Range], ...]) -> Range:
    names, spans = [name for name, _ in ranges], [span for _, span in ranges]
    seen = []
    for point in [[span.opt for span in spans], *_points(size, dict(ranges))]:
        with suppress(ZeroDivisionError):  # the model cannot run at this point either
            seen.append(int(evaluate(size, dict(zip(names, point)))))
    if not seen:
        raise InputError(f"The size {size} is undefined in this shape range. Choose another.")
    return Range(min(seen), seen[0], max(seen))


def _points(size: str, ranges: Ranges) -> Iterable[Sequence[int]]:
    """Where a size may be at its extremes. ``s0 - s1`` has them at corners; ``s0 % 8`` does not."""
    spans = list(ranges.values())
    if len(spans) > MAX_CORNER_SYMBOLS:
        return _extreme_corners(size, ranges)
    if len(symbols_in(size)) == len(spans) and not TURNING.search(size):
        return product(*((span.min, span.max) for span in spans))
    reach = int(MAX_POINTS ** (1 / max(len(spans), 1))) // 2
    every = [range(span.min, span.max + 1) for span in spans]
    return product(*({*sizes[:reach], *sizes[-reach:]} for sizes in every))


def _extreme_corners(size: str, ranges: Ranges) -> Iterable[Sequence[int]]:
    """For too many symbols to try every corner: each goes the way that raises the size, or not."""
    typical = {name: span.opt for name, span in ranges.items()}
    ends = []
    for name, span in ranges.items():
        at_min, at_max = (evaluate(size, typical | {name: end}) for end in (span.min, span.max))
        ends.append((span.min, span.max) if at_min <= at_max else (span.max, span.min))
    return zip(*ends)


def _default_range(symbol: Symbol) -> Range:
    typical = symbol.min if symbol.example is None else symbol.example
    high = max(UNBOUNDED_FACTOR * typical, UNBOUNDED_FLOOR) if symbol.max is None else symbol.max
    low = min(max(symbol.min, 0 if symbol.may_be_empty else 1), high)
    return _narrowed(symbol, low, None, min(high, LARGEST_SIZE))


def _narrowed(symbol: Symbol, low: int, opt: int | None, high: int) -> Range:
    # Export reports 2 for any size that it was not told about, and torch itself then accepts 1.
    if low < (1 if symbol.min == 2 else symbol.min) or (
        symbol.max is not None and high > symbol.max
    ):
        raise InputError(
            f"{symbol.label} was exported for sizes {symbol.min} to {symbol.max or 'any'}, not "
            f"{low} to {high}. Narrow the range, or export the model again with a wider Dim."
        )
    if opt is None:
        fits = symbol.example is not None and low <= symbol.example <= high
        opt = (
            symbol.example
            if fits and symbol.example is not None
            else max((low + high) // 2, min(high, 1))
        )
    return Range(low, opt, high)
