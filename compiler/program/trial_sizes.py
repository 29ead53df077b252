"""The sizes at which a dynamic model is verified when the user gives no inputs."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from compiler.graph.allowed_sizes import Point, Spans, allowed_point
from compiler.graph.expressions import evaluate
from compiler.graph.ranges import Ranges
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import Symbol
from compiler.graph.values import Value
from compiler.pt2.exported import Exported

MAX_ELEMENTS = 2**27
"""In all the values of one run together."""
MAX_ELEMENTS_OF_A_VALUE = 2**22
GROWTH = 2
"""However large the model is, a run may be this many times as large as its smallest."""
MANY = 4


def range_ends(exported: Exported, ranges: Ranges) -> Iterator[Point]:
    """All sizes at their least, then each at its greatest, then all at their greatest.

    A size stops short of its end where the run would be over the budget.
    """
    least = {name: span.min for name, span in ranges.items()}
    greatest = {name: span.max for name, span in ranges.items()}
    # Not 0 or 1, at which an axis hides the faults of the others.
    small = {name: min(max(span.min, 2), span.max) for name, span in ranges.items()}
    budget = _Budget(exported.snapshot, small)
    spans = {name: range(span.min, span.max + 1) for name, span in ranges.items()}
    guards = list(dict.fromkeys(guard for symbol in exported.symbols for guard in symbol.guards))
    points = [allowed_point(least, spans, guards)]
    for names in _groups(exported.symbols):
        end = min(greatest[name] for name in names)
        wanted = small | {name: max(end, least[name]) for name in names}
        points.append(_holding(names, budget.towards(wanted), spans, guards))
    points.append(allowed_point(greatest, spans, guards))
    return (point for point in points if point and budget.allows(point))


def _groups(symbols: Sequence[Symbol]) -> Iterator[list[str]]:
    """The sizes that grow together.

    Many that are equal in the example, as the lengths of a cache are, must often stay equal,
    though export records no guard for it.
    """
    alike: dict[int | str, list[str]] = defaultdict(list)
    partners = {symbol.name: sorted([symbol.name, *symbol.partners]) for symbol in symbols}
    for symbol in symbols:
        alike[symbol.example or symbol.name].append(symbol.name)
    for names in alike.values():
        yield from [names] if len(names) >= MANY else (partners[name] for name in names)


def _holding(names: list[str], wanted: Point, spans: Spans, guards: Sequence[str]) -> Point | None:
    """An allowed point for which the other sizes give way, so that ``names`` stay large."""
    upper_halves = {n: range(max(wanted[n] // 2, spans[n].start), wanted[n] + 1) for n in names}
    return allowed_point(wanted, {**spans, **upper_halves}, guards) or allowed_point(
        wanted, spans, guards
    )


class _Budget:
    def __init__(self, snapshot: Snapshot, start: Point) -> None:
        self.snapshot, self.start = snapshot, start
        counts = self._counts(start)
        self.total = max(MAX_ELEMENTS, GROWTH * sum(counts))
        self.single = max(MAX_ELEMENTS_OF_A_VALUE, GROWTH * max(counts, default=0))

    def allows(self, point: Point) -> bool:
        counts = self._counts(point)
        return sum(counts) <= self.total and max(counts, default=0) <= self.single

    def towards(self, end: Point) -> Point:
        """The point nearest to ``end``, on the way from the start, that the budget allows."""
        if self.allows(end):
            return end
        steps = max(end[name] - size for name, size in self.start.items())

        def after(step: int) -> Point:
            return {n: size + (end[n] - size) * step // steps for n, size in self.start.items()}

        over = bisect_left(range(steps), True, key=lambda step: not self.allows(after(step)))
        return after(over - 1)

    def _counts(self, point: Point) -> list[int]:
        nodes = (node for node in self.snapshot.nodes if node.kind in ("input", "op"))
        return [_elements(shape, point) for node in nodes for shape in self._shapes(node)]

    def _shapes(self, node: Node) -> Iterator[tuple[int | str, ...]]:
        yield from (part.shape for part in node.value.parts())
        if "attention" in node.op and node.inputs:  # its scores are in no node's value
            operands: list[Value] = [self.snapshot[name].value for name in node.inputs[:2]]
            yield (*operands[0].shape[:-1], *operands[-1].shape[-2:-1])


def _elements(shape: tuple[int | str, ...], point: Mapping[str, int]) -> int:
    try:
        return math.prod(int(evaluate(size, point)) for size in shape)
    except (KeyError, ValueError, ArithmeticError):  # it depends on the data
        return 0
