"""The sizes that a dynamic model is built for: min, opt and max."""

import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import NamedTuple

from compiler.errors import InputError, did_you_mean
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.values import Size

UNBOUNDED_FACTOR = 8
UNBOUNDED_FLOOR = 64
MAX_CORNER_SYMBOLS = 8
OVERRIDE = re.compile(r"\s*(.+?)\s*=\s*(\d+):(?:(\d+):)?(\d+)\s*")


class Symbol(NamedTuple):
    """A dynamic size of the model's inputs, as it was exported."""

    name: str
    label: str
    """Where it first appears, such as ``input_ids.1`` for that input's axis 1."""
    min: int
    max: int | None
    example: int | None


class Range(NamedTuple):
    min: int
    opt: int
    max: int

    def __str__(self) -> str:
        return f"{self.min}:{self.opt}:{self.max}"


Ranges = Mapping[str, Range]


def resolve_ranges(symbols: Iterable[Symbol], overrides: Iterable[str] = ()) -> dict[str, Range]:
    """Each symbol's range: as exported, unless an override such as ``s0=1:8:32`` names it."""
    known = {key: symbol for symbol in symbols for key in (symbol.name, symbol.label)}
    ranges = {symbol.name: _default_range(symbol) for symbol in known.values()}
    for text in overrides:
        name, low, opt, high = parse_override(text)
        if name not in known:
            choices = f"It has {', '.join(known)}." if known else "Its shapes are all fixed."
            hint = did_you_mean(name, known)
            raise InputError(f"The model has no dynamic size {name!r}. {choices}{hint}")
        ranges[known[name].name] = _narrowed(known[name], low, opt, high)
    return ranges


def parse_override(text: str) -> tuple[str, int, int | None, int]:
    found = OVERRIDE.fullmatch(text)
    if not found:
        raise InputError(f"Cannot read the shape range {text!r}. Write NAME=MIN:OPT:MAX.")
    low, high = int(found[2]), int(found[4])
    opt = None if found[3] is None else int(found[3])
    if not low <= (low if opt is None else opt) <= high:
        raise InputError(f"The shape range {text!r} is out of order. Write NAME=MIN:OPT:MAX.")
    return found[1], low, opt, high


def range_of(size: Size, ranges: Ranges) -> Range:
    """The range of a derived size. Corners are tried, since ``s0 - s1`` falls as ``s1`` grows."""
    if isinstance(size, int):
        return Range(size, size, size)
    names = sorted(set(symbols_in(size)))
    ends = [(ranges[name].min, ranges[name].max) for name in names]
    corners = product(*ends) if len(names) <= MAX_CORNER_SYMBOLS else zip(*ends)
    opt = int(evaluate(size, {name: ranges[name].opt for name in names}))
    seen = [opt, *(int(evaluate(size, dict(zip(names, corner)))) for corner in corners)]
    return Range(min(seen), opt, max(seen))


def _default_range(symbol: Symbol) -> Range:
    typical = symbol.min if symbol.example is None else symbol.example
    high = max(UNBOUNDED_FACTOR * typical, UNBOUNDED_FLOOR) if symbol.max is None else symbol.max
    low = min(max(symbol.min, 1), high)  # an engine cannot be tuned for an empty input
    return _narrowed(symbol, low, None, high)


def _narrowed(symbol: Symbol, low: int, opt: int | None, high: int) -> Range:
    if low < symbol.min or (symbol.max is not None and high > symbol.max):
        raise InputError(
            f"{symbol.label} was exported for sizes {symbol.min} to {symbol.max or 'any'}, not "
            f"{low} to {high}. Narrow the range, or export the model again with a wider Dim."
        )
    if opt is None:
        fits = symbol.example is not None and low <= symbol.example <= high
        opt = symbol.example if fits and symbol.example is not None else (low + high) // 2
    return Range(low, opt, high)
