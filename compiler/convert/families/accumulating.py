"""Combining all the updates that name one place. TensorRT's scatter can only overwrite."""

from functools import partial
from typing import Any, NamedTuple

import torch

from compiler.convert import shaping
from compiler.convert.extra_work import Cost, split_around
from compiler.convert.families import reduction
from compiler.convert.numerics import extreme, precise
from compiler.convert.ranking import count_at_most, in_order, merging_cost
from compiler.convert.shaping import along, arange, gather, size, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.program.private_bounds import powers_below

REDUCTIONS = {"sum": "SUM", "mean": "SUM", "prod": "PROD", "amax": "MAX", "amin": "MIN"}
RADIX = 16
PAIRS_PER_MICROSECOND = 125_000
SCANNED_PER_MICROSECOND = 5_700
"""Elements of the updates, in each round of the scan."""
BY_PAIRS = "TensorRT's scatter cannot accumulate, so it would compare each update with each place"
BY_RUNS = "TensorRT's scatter cannot accumulate, so it would scan the updates in sorted order"
Totals = tuple[Tensor, Tensor]
"""For each place, its updates reduced, and how many they are."""


class Load(NamedTuple):
    """The sizes of an accumulation, as fake values have them: each is an int or symbolic."""

    elements: Any
    """Of the tensor that is updated."""
    places: Any
    updates: Any
    """Like ``places``, along the indexed axis."""
    is_sorted: bool = False


def accumulated(
    data: Tensor,
    axis: int,
    index: Tensor,
    updates: Tensor,
    load: Load,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    """``index`` broadcasts to ``updates``. Where it names no place, the update is left out."""
    net, operation, updates = data.network, REDUCTIONS[reduce], precise(updates)
    wide, places = updates.dtype, size(data, axis)
    if _prefers_runs(index, axis, load):
        total, count = _by_runs(places, axis, index, updates, operation, load)
    else:
        total, count = _by_pairs(places, axis, index, updates, operation)
    if include_self:
        total = combined(data.to(wide), total, operation)
    if include_self and reduce != "mean":
        return total.to(data.dtype)
    if reduce == "mean":
        divisor = net.binary("MAX", count + int(include_self), 1).to(wide)
        total = total / divisor if wide.is_floating_point else total // divisor
    return net.where(count > 0, total.to(data.dtype), data)


def _prefers_runs(index: Tensor, axis: int, load: Load) -> bool:
    """Pairs take one kernel, so they serve while they are few. Declines if neither way will do."""
    budget, counts = index.network.budget, (load.elements, load.places, load.updates)
    split = split_around(index.network.node)
    pairs = budget.estimate(_cost_of_pairs, *counts)
    is_vector = all(length == 1 for other, length in enumerate(index.shape) if other != axis)
    if is_vector and pairs.bulk > 1:
        rounds = len(powers_below(budget.span(load.updates).max, RADIX))
        runs = budget.estimate(partial(_cost_of_runs, rounds, load.is_sorted), *counts)
        if runs.bulk < pairs.bulk:
            budget.spend(runs, split, BY_RUNS)
            return True
    budget.spend(pairs, split, BY_PAIRS)
    return False


def _by_pairs(places: Size, axis: int, index: Tensor, updates: Tensor, operation: str) -> Totals:
    net = index.network
    hits = unsqueeze(index, axis).equals(along(arange(net, places), axis, updates.rank + 1))
    pairs = net.where(hits, unsqueeze(updates, axis), _neutral(operation, updates.dtype))
    count = reduction.reduce(hits.to(torch.int32), "SUM", [axis + 1])
    return pooled(pairs, operation, axis + 1), count


def _cost_of_pairs(elements: int, places: int, updates: int) -> Cost:
    own = elements + elements // max(places, 1) * updates
    pairs = max(elements * updates - own, 0)
    return Cost(pairs / PAIRS_PER_MICROSECOND, pairs * 4)


def _by_runs(
    places: Size, axis: int, index: Tensor, updates: Tensor, operation: str, load: Load
) -> Totals:
    """Once the updates are sorted by place, a scan leaves each run's total at its end."""
    net, keys = index.network, shaping.reshape(index, [size(index, axis)])
    longest = net.budget.span(load.updates).max
    if not load.is_sorted:
        keys, order = in_order(keys, 0, descending=False, stable=False, longest=longest)
        updates = gather(updates, axis, order)
    bounds = count_at_most(keys, arange(net, places + 1) - 1, longest)
    starts, ends = (shaping.narrow(bounds, 0, first, places) for first in (0, 1))
    count = along((ends - starts).to(torch.int32), axis, updates.rank)
    firsts = net.where(keys < 0, 0, gather(bounds, 0, shaping.larger(keys, 0)))
    scanned = _scanned_runs(updates, axis, firsts, operation, longest)
    total = gather(scanned, axis, shaping.larger(ends - 1, 0))
    total = net.where(count > 0, total, _neutral(operation, updates.dtype))
    return total, count


def _scanned_runs(x: Tensor, axis: int, firsts: Tensor, operation: str, longest: int) -> Tensor:
    """``firsts`` says where each element's run begins.

    A difference of running sums would lose digits, and carry a NaN into every later run.
    """
    net, firsts = x.network, unsqueeze(firsts, 1)
    depths = unsqueeze(arange(net, size(firsts, 0)), 1) - firsts
    for span in powers_below(longest, RADIX):
        # Counted from the run's start, since TensorRT would store a table made from positions.
        wanted = depths - net.constant(torch.arange(RADIX) * span)
        source = firsts + shaping.larger(wanted, 0)
        is_same_run = along(wanted > -1, axis, x.rank + 1)
        taps = net.where(is_same_run, gather(x, axis, source), _neutral(operation, x.dtype))
        x = pooled(taps, operation, axis + 1)
    return x


def _cost_of_runs(rounds: int, is_sorted: bool, elements: int, places: int, updates: int) -> Cost:
    """A round writes the updates and reads them. Its other taps are mostly cached: count one."""
    count = elements // max(places, 1) * updates
    time, moved = rounds * count / SCANNED_PER_MICROSECOND, 3.0 * rounds * count * 4
    if not is_sorted:
        sorting = merging_cost(1, updates)
        time += sorting.microseconds
        moved += sorting.moved + 2 * count * 4
    return Cost(time, moved, held=RADIX * count * 4)


def pooled(x: Tensor, operation: str, axis: int) -> Tensor:
    function = reduction.extremum if operation in ("MAX", "MIN") else reduction.reduce
    return function(x, operation, axis)


def combined(first: Tensor, second: Tensor, operation: str) -> Tensor:
    return first.network.binary(operation, precise(first), precise(second)).to(first.dtype)


def _neutral(operation: str, dtype: torch.dtype) -> float:
    if operation in ("SUM", "PROD"):
        return int(operation == "PROD")
    return extreme(dtype, largest=operation == "MIN")
