"""The sizes that a dynamic model is built for: min, opt and max."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from compiler.base.errors import InputError
from compiler.graph.allowed_sizes import MAX_CORNER_SYMBOLS, TURNING, allowed_point, trimmed
from compiler.graph.expressions import evaluate, holds, symbols_in
from compiler.graph.size_names import SizeNames
from compiler.graph.symbols import Axis, Symbol, axes_named, with_names
from compiler.graph.values import SizeExpression

UNBOUNDED_FACTOR = 8
UNBOUNDED_FLOOR = 64
MAX_POINTS = 4096
LARGEST_SIZE = 2**62
OVERRIDE = re.compile(r"\s*(.+?)\s*=\s*(\d+):(?:(\d+):)?(\d+)\s*")


class Range(NamedTuple):
    min: int
    opt: int
    max: int

    def __str__(self) -> str:
        return f"{self.min}:{self.opt}:{self.max}"

    def along(self, axis: Axis) -> "Range":
        """A symbol's range as that of an axis which is made from it."""
        return Range(*map(axis.size_at, self))


Ranges = Mapping[str, Range]


def resolve_ranges(
    symbols: Iterable[Symbol], overrides: Iterable[str] = (), namings: Iterable[str] = ()
) -> dict[str, Range]:
    """Each symbol's range: as exported, unless an override such as ``x.0=1:8:32`` names it.

    An override may use the names that ``namings`` give. The optimums satisfy the export's guards
    together, and the ends that break them are cut off.
    """
    return dict(_resolved(with_names(symbols, namings), tuple(overrides)))


def least_size(symbol: Symbol) -> int:
    """Export reports 2 for any size that it was not told about, and torch itself then accepts 1."""
    return 1 if symbol.min == 2 else symbol.min


def is_exported_for(symbol: Symbol, value: int) -> bool:
    return value >= least_size(symbol) and (symbol.max is None or value <= symbol.max)


def exported_sizes(symbol: Symbol, axis: Axis) -> str:
    high = "any" if symbol.max is None else axis.size_at(symbol.max)
    return f"{axis.size_at(symbol.min)} to {high}"


@lru_cache(maxsize=64)
def _resolved(symbols: tuple[Symbol, ...], overrides: tuple[str, ...]) -> Ranges:
    given: dict[str, Range] = {}
    for text in overrides:
        name, low, opt, high = parse_override(text)
        for symbol, axis in axes_named(symbols, name):
            given.pop(symbol.name, None)  # so that the last one given is the last here
            given[symbol.name] = _narrowed(symbol, axis, low, opt, high)
    return _within_guards({symbol.name: _range_for(symbol, given) for symbol in symbols}, symbols)


def _range_for(symbol: Symbol, given: Ranges) -> Range:
    """The last range given for it or for a partner, as far as its own export allows."""
    spans = [span for name, span in given.items() if name in (symbol.name, *symbol.partners)]
    if not spans:
        return _default_range(symbol)
    most = LARGEST_SIZE if symbol.max is None else symbol.max
    return Range(*(min(max(size, least_size(symbol)), most) for size in spans[-1]))


def _within_guards(ranges: Ranges, symbols: Sequence[Symbol]) -> Ranges:
    guards = list(dict.fromkeys(guard for symbol in symbols for guard in symbol.guards))
    if not guards:
        return ranges
    spans = {name: range(span.min, span.max + 1) for name, span in ranges.items()}
    wanted = {name: span.opt for name, span in ranges.items()}
    if (point := allowed_point(wanted, spans, guards)) is None:
        raise _no_sizes_fit(next(g for g in guards if not holds(g, wanted)), ranges, symbols)
    for name in spans:
        spans[name] = trimmed(name, point, spans, guards)
    return {name: Range(span[0], point[name], span[-1]) for name, span in spans.items()}


def _no_sizes_fit(guard: str, ranges: Ranges, symbols: Sequence[Symbol]) -> InputError:
    involved = [symbol for symbol in symbols if guard in symbol.guards]
    given = " and ".join(f"{s.label} in {ranges[s.name].along(s.axis)}" for s in involved)
    examples = " and ".join(
        f"{s.label} = {s.axis.size_at(s.example)}" for s in involved if s.example is not None
    )
    return InputError(
        f"Export assumed that {SizeNames(symbols).formula(guard)}, and no sizes were found for "
        f"{given} that satisfy this and its other assumptions. Choose ranges whose OPT does"
        + (f": the example has {examples}." if examples else ".")
    )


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
        raise InputError("A size of the model divides by 0 in this shape range. Choose another.")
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
    return _with_optimum(symbol, low, None, min(high, LARGEST_SIZE))


def _narrowed(symbol: Symbol, axis: Axis, low: int, opt: int | None, high: int) -> Range:
    """The symbol's range at which ``axis`` has the sizes from ``low`` to ``high``."""
    least, most = axis.value_from(low), axis.value_up_to(high)
    if not (is_exported_for(symbol, least) and is_exported_for(symbol, max(least, most))):
        raise InputError(
            f"{axis.label} was exported for sizes {exported_sizes(symbol, axis)}, not {low} to "
            f"{high}. Narrow the range, or export the model again with a wider Dim."
        )
    if least > most:
        raise InputError(
            f"{axis.label} goes in steps of {axis.scale}, and none lies from {low} to {high}. "
            f"Widen the range to hold {axis.size_at(least)}."
        )
    if opt is not None:
        opt = min(max(axis.value_up_to(opt + axis.scale // 2), least), most)
    return _with_optimum(symbol, least, opt, most)


def _with_optimum(symbol: Symbol, low: int, opt: int | None, high: int) -> Range:
    if opt is None and symbol.example is not None and low <= symbol.example <= high:
        opt = symbol.example
    return Range(low, max((low + high) // 2, min(high, 1)) if opt is None else opt, high)
