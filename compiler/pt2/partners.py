"""Which dynamic sizes must be equal, although export gave each a symbol of its own."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from compiler.graph.expressions import evaluate, symbols_in, syntax_tree
from compiler.graph.snapshot import Ref, Snapshot
from compiler.graph.symbols import Symbol
from compiler.pt2.guards import always_run

PROBES = (1009, 2003, 4999)
"""Sizes with no factor in common, so that two formulas do not agree on them by chance."""
STEPS = (-1, 1, 720_720)
"""Sizes that are only rounded alike can be 1 apart, and remainders by a multiple of 1 to 16."""


def with_partners(
    symbols: Sequence[Symbol], snapshot: Snapshot, guards: Iterable[str]
) -> tuple[Symbol, ...]:
    if len(symbols) < 2:
        return tuple(symbols)
    groups = {symbol.name: {symbol.name} for symbol in symbols}
    for sides in {*_equated(guards), *_attended(snapshot)}:
        if (pair := _equal_pair(*sides)) and groups.keys() >= pair:
            joined = set().union(*(groups[name] for name in pair))
            groups |= dict.fromkeys(joined, joined)
    return tuple(s._replace(partners=tuple(sorted(groups[s.name] - {s.name}))) for s in symbols)


def _equated(guards: Iterable[str]) -> Iterator[tuple[str, str]]:
    for guard in guards:
        match syntax_tree(guard):
            case ast.Compare(left, [ast.Eq()], [right]) | ast.Call(
                ast.Name("Eq" | "Equality"), [left, right]
            ):
                yield ast.unparse(left), ast.unparse(right)


def _attended(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Attention needs a value for each key, and export records no guard for that."""
    for node, graph in always_run(snapshot):
        if "scaled_dot_product" in node.op:
            shapes = [graph[arg.name].value.shape for arg in node.args[1:3] if isinstance(arg, Ref)]
            if len(shapes) == 2 and min(map(len, shapes)) >= 2:
                yield str(shapes[0][-2]), str(shapes[1][-2])


def _equal_pair(left: str, right: str) -> set[str] | None:
    """The two symbols whose difference is that of the sides, as for ``a + c`` and ``b + c``."""
    own = set(symbols_in(left)) ^ set(symbols_in(right))
    if len(own) != 2:
        return None
    first, second = own
    shared = set(symbols_in(left)) - own

    def agree(one: int, other: int, rest: int) -> bool:
        sizes = {**dict.fromkeys(shared, rest), first: one, second: other}
        return bool(evaluate(left, sizes) == evaluate(right, sizes))

    try:
        if_equal = all(agree(size, size, rest) for size in PROBES for rest in PROBES)
        if_apart = any(agree(size, size + step, size) for size in PROBES for step in STEPS)
    except (KeyError, ArithmeticError, TypeError, ValueError):
        return None
    return own if if_equal and not if_apart else None
