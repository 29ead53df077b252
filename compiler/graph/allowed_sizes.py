"""Searching ranges for the sizes that satisfy the export's guards."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product

from compiler.graph.expressions import holds, symbols_in

REACH = 4096
"""How many sizes are tried from one starting point."""
MAX_CORNER_SYMBOLS = 8
TURNING = re.compile(r"Mod|%|Abs|Pow|\*\*")
SIMPLE_INEQUALITY = re.compile(r"[-+*() a-z\d]+[<>]=?[-+*() a-z\d]+")
Spans = Mapping[str, range]
"""Each symbol's sizes."""
Point = dict[str, int]


def allowed_point(wanted: Point, spans: Spans, guards: Sequence[str]) -> Point | None:
    """Sizes near ``wanted`` that satisfy every guard, or None if the search finds none.

    It moves one size at a time to mend a guard. Where that leads nowhere, it tries combinations.
    """
    point = wanted
    while broken := _broken(point, guards):
        names = sorted({name for guard in broken for name in symbols_in(guard)})
        moves = (_mended(point, name, spans[name], guards) for name in names)
        if (moved := next(filter(None, moves), None)) is None:
            return _combination(wanted, spans, guards)
        point = moved
    return point


def trimmed(name: str, point: Point, spans: Spans, guards: Sequence[str]) -> range:
    """A symbol's span without the ends that no call can have. ``point`` is an allowed one."""
    down = range(spans[name].start, point[name] + 1)
    up = range(spans[name][-1], point[name] - 1, -1)
    low, high = (_first_allowed(name, inwards, spans, guards) for inwards in (down, up))
    return range(low, high + 1)


def _broken(point: Point, guards: Sequence[str]) -> list[str]:
    return [guard for guard in guards if not holds(guard, point)]


def _mended(point: Point, name: str, span: range, guards: Sequence[str]) -> Point | None:
    """``point`` with one size changed, so that it breaks fewer guards."""
    own = [guard for guard in guards if name in symbols_in(guard)]
    count = len(_broken(point, own))
    moves = ({**point, name: size} for size in _candidates(point[name], span, REACH))
    return next((move for move in moves if len(_broken(move, own)) < count), None)


def _combination(wanted: Point, spans: Spans, guards: Sequence[str]) -> Point | None:
    names = sorted({name for guard in guards for name in symbols_in(guard)})
    reach = int(REACH ** (1 / len(names)))
    choices = [dict.fromkeys(_candidates(wanted[name], spans[name], reach)) for name in names]
    combinations = islice(product(*choices), 8 * REACH)
    points = (wanted | dict(zip(names, sizes)) for sizes in combinations)
    return next((point for point in points if all(holds(guard, point) for guard in guards)), None)


def _candidates(start: int, span: range, reach: int) -> Iterator[int]:
    """The sizes nearest to ``start``, then those at the span's ends."""
    around = (start + sign * step for step in range(reach // 2 + 1) for sign in (-1, 1))
    ends = chain(span[: reach // 2 + 1], span[::-1][: reach // 2 + 1])
    return (size for size in chain(around, ends) if size in span)


def _first_allowed(name: str, sizes: range, spans: Spans, guards: Sequence[str]) -> int:
    """``sizes`` run from one end of the span to a size that is known to be allowed."""
    for guard in guards:
        if name in symbols_in(guard) and _is_monotonic(guard):
            sizes = sizes[_count_impossible(name, sizes, spans, guard) :]
    own = [guard for guard in guards if set(symbols_in(guard)) == {name}]
    allowed = (size for size in sizes[:REACH] if all(holds(g, {name: size}) for g in own))
    return next(allowed, sizes[0])


def _is_monotonic(guard: str) -> bool:
    """Whether it is an inequality such as ``s0 - s1 >= 2``, which is decided at the corners."""
    names = symbols_in(guard)
    is_simple = SIMPLE_INEQUALITY.fullmatch(guard) and not TURNING.search(guard)
    return bool(is_simple) and len(set(names)) == len(names) <= MAX_CORNER_SYMBOLS


def _count_impossible(name: str, sizes: range, spans: Spans, guard: str) -> int:
    """How many of the first ``sizes`` break the guard, whatever the other sizes are."""
    others = [other for other in symbols_in(guard) if other != name]
    corners = list(product(*((spans[other][0], spans[other][-1]) for other in others)))

    def is_possible(size: int) -> bool:
        return any(holds(guard, {name: size, **dict(zip(others, ends))}) for ends in corners)

    return 0 if is_possible(sizes[0]) else bisect_left(sizes[:-1], True, key=is_possible)
