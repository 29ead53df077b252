"""Branches, loops and mapped functions in PyTorch. Each body is a function that gives a tuple."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from compiler.graph import bodies

Function = Callable[..., Sequence[Any]]
Operands = Sequence[Any]


def cond(test: Any, then: Function, otherwise: Function, operands: Operands) -> Operands:
    return (then if test else otherwise)(*operands)


def while_loop(test: Function, body: Function, carried: Operands, shared: Operands) -> Operands:
    first = carried
    while test(*carried, *shared)[0]:
        carried = body(*carried, *shared)
    return _copies(carried) if carried is first else carried


def scan(body: Function, carried: Operands, rows: Operands, shared: Operands) -> Operands:
    count, outputs = len(carried), []
    if not len(rows[0]):  # only a trip on made-up rows can tell the shapes of the empty results
        results = body(*carried, *(x.new_ones(x.shape[1:]) for x in rows), *shared)
        return [*_copies(carried), *(y.new_empty(0, *y.shape) for y in results[count:])]
    for row in zip(*rows):
        results = body(*carried, *row, *shared)
        carried = results[:count]
        outputs.append(results[count:])
    return [*carried, *map(_stacked, zip(*outputs))]


def map_rows(body: Function, rows: Operands, shared: Operands) -> Operands:
    return scan(body, [], rows, shared)


def associative_scan(combine: Function, rows: Operands, shared: Operands) -> Operands:
    totals = [[x[0] for x in rows]]
    for row in zip(*(x[1:] for x in rows)):
        totals.append(list(combine(*totals[-1], *row, *shared)))
    return list(map(_stacked, zip(*totals)))


def vmap(
    size: int,
    randomness: str,
    in_dims: Sequence[int | None],
    out_dims: Sequence[int | None],
    body: Function,
    operands: Operands,
) -> Operands:
    """A further operand carries the size, since the body may read none of the mapped ones."""

    def function(_: torch.Tensor, *given: Any) -> tuple[Any, ...]:
        return tuple(body(*given))

    mapped = torch.vmap(function, (0, *in_dims), tuple(out_dims), randomness)  # type: ignore[arg-type]
    return mapped(torch.empty(size), *operands)


def _stacked(parts: Sequence[Any]) -> Any:
    return None if parts[0] is None else torch.stack(list(parts))


def _copies(values: Operands) -> Operands:
    """After no trips, the results must still not be the operands themselves."""
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in values]


RUNNERS: dict[str, Function] = {
    bodies.COND: cond,
    bodies.WHILE_LOOP: while_loop,
    bodies.SCAN: scan,
    bodies.MAP: map_rows,
    bodies.ASSOCIATIVE_SCAN: associative_scan,
    bodies.VMAP: vmap,
}
