"""The sizes in an archive: its symbols, and checks that later arithmetic on them is safe."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from compiler.graph.expressions import evaluate, holds, readable, symbols_in
from compiler.graph.ranges import range_of, resolve_ranges
from compiler.graph.snapshot import Snapshot
from compiler.graph.symbols import Symbol, input_symbols
from compiler.graph.values import Value

SymbolLimits = Mapping[str, tuple[int | None, int | None]]
MAX_SIZE = 2**63
MAX_EXPRESSION_DEPTH = 100
FIRST_STAND_IN = 900_000


class NotArithmetic(ValueError):
    """A size expression holds something that only running it could give a meaning."""


def scalar_expression(stored: Any) -> str:
    [(tag, content)] = stored.items()
    return _arithmetic(content["expr_str"] if tag == "as_expr" else repr(content))


def replace_code(graph: Any) -> list[str]:
    """Put an unknown size in place of each expression that is not arithmetic, and list those."""
    names = [stored["as_tensor"]["name"] for stored in graph["inputs"] if "as_tensor" in stored]
    stand_ins: dict[str, str] = {}
    # An input's size is known when the model is called; any other depends on what is computed.
    for prefix, part in (("s", [graph["tensor_values"][name] for name in names]), ("u", graph)):
        for expression in _expressions(part):
            try:
                _arithmetic(text := expression["expr_str"])
            except NotArithmetic:
                symbol = f"Symbol('{prefix}{FIRST_STAND_IN + len(stand_ins)}')"
                expression["expr_str"] = stand_ins.setdefault(text, symbol)
    return list(stand_ins)


def read_bounds(constraints: Any) -> SymbolLimits:
    bounds = {
        name: (_bound(limits["min_val"]), _bound(limits["max_val"]))
        for name, limits in constraints.items()
    }
    for name, (low, high) in bounds.items():
        if low is not None and high is not None and low > high:
            raise ValueError(f"the range of {name} is empty")
    return bounds


def read_symbols(graph: Any, snapshot: Snapshot, bounds: SymbolLimits) -> tuple[Symbol, ...]:
    """The dynamic sizes of the inputs. Raises a built-in error if a size cannot be computed."""
    hints = _hints(graph, snapshot)
    symbols = tuple(
        symbol._replace(
            min=_minimum(symbol.name, bounds),
            max=bounds.get(symbol.name, (None, None))[1],
            example=_example(symbol.name, hints),
        )
        for symbol in input_symbols(snapshot)
    )
    _check_computable(snapshot, symbols)
    return symbols


@lru_cache(maxsize=4096)
def _arithmetic(stored: str) -> str:
    try:
        text = readable(stored)
    except ValueError as error:
        raise NotArithmetic(str(error)) from error
    level: list[ast.AST] = [ast.parse(text, mode="eval")]
    for _ in range(MAX_EXPRESSION_DEPTH):
        if not (level := [child for tree in level for child in ast.iter_child_nodes(tree)]):
            return text
    raise RecursionError  # it would be one later, further down some caller's stack


def _expressions(part: Any) -> Iterator[Any]:
    pending = [part]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and "expr_str" in item:
            yield item
        elif isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item


def _bound(limit: Any) -> int | None:
    return None if limit is None or abs(limit) >= MAX_SIZE // 2 else int(limit)


def _minimum(name: str, bounds: SymbolLimits) -> int:
    """For ``32 * Dim(min=1)``, export stores 2 for the symbol, and the truth for the multiple."""
    stored = max(bounds.get(name, (None, None))[0] or 0, 0)
    derived = {size: low for size, (low, _) in bounds.items() if symbols_in(size) == [name]}
    if stored != 2 or len(derived) == 1:
        return stored
    floors = [f"({size}) >= {low or 0}" for size, low in derived.items() if size != name]
    allowed = (size for size in (0, 1) if all(holds(floor, {name: size}) for floor in floors))
    return next(allowed, stored)


def _hints(graph: Any, snapshot: Snapshot) -> dict[str, int]:
    """The example's value of each size expression in the inputs."""
    sizes = list(graph["sym_int_values"].values())
    for node in snapshot.nodes:
        if node.kind == "input" and node.value.kind == "tensor":
            sizes += graph["tensor_values"][node.name]["sizes"]
    hinted = (size for size in sizes if size.get("as_expr", {}).get("hint"))
    return {scalar_expression(size): int(size["as_expr"]["hint"]["as_int"]) for size in hinted}


def _example(name: str, hints: dict[str, int]) -> int | None:
    """A symbol that appears only in derived sizes is solved for: export keeps those linear."""
    for expression in [name] if name in hints else sorted(hints, key=len):
        if set(symbols_in(expression)) == {name}:
            at_one, at_two = (evaluate(expression, {name: size}) for size in (1, 2))
            if at_two != at_one:
                example = int(1 + (hints[expression] - at_one) // (at_two - at_one))
                return example if 0 <= example < MAX_SIZE else None
    return None


def _check_computable(snapshot: Snapshot, symbols: tuple[Symbol, ...]) -> None:
    ranges = resolve_ranges(symbols)
    for node in (node for node in snapshot.nodes if node.kind == "input"):
        for size in node.value.shape:
            range_of(size, ranges)
    typical = {name: span.opt for name, span in ranges.items()}
    for part in {part for value in _values(snapshot) for part in value.parts()}:
        for size in part.shape:
            with suppress(KeyError):  # it depends on data, or on a function that we do not know
                if not abs(evaluate(size, typical)) < MAX_SIZE:
                    raise ValueError(f"a tensor has the size {size}")


def _values(snapshot: Snapshot) -> set[Value]:
    values = {node.value for node in snapshot.nodes}
    return values.union(*(_values(body) for node in snapshot.holders for body in node.bodies))
