"""Inverses, solutions and determinants of small matrices, by elimination with partial pivoting."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.extra_work import LIBRARY_SPLIT, Cost
from compiler.convert.families.reduction import argmax
from compiler.convert.network import Network
from compiler.convert.numerics import where
from compiler.convert.ranking import taken
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import expand, narrow, size, sizes, squeeze, unsqueeze
from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.unrolling import cut
from compiler.device.dtypes import DYNAMIC
from compiler.program.program import fake_of

aten = ops.aten
MICROSECONDS_PER_STEP, MICROSECONDS_PER_CELL = 4.0, 0.0076
"""A step of the elimination launches a few kernels, which go over each cell of the tables."""
LARGEST_ORDER = 16
"""The most rows that were timed. Each row adds layers to the network, whatever the batch."""
DETOUR = "TensorRT has no solver, so it would take several kernels for each of {} rows"


class Eliminated(NamedTuple):
    solution: Tensor
    determinant: Tensor
    info: Tensor
    """As LAPACK has it: 0, or else the first step, counted from 1, whose pivot was 0."""


@converter(aten.linalg_inv.default, aten.inverse.default)
def inverse(net: Network, matrix: Tensor) -> Tensor:
    return inverse_and_info(net, matrix, check_errors=True)[0]


@converter(aten.linalg_inv_ex.default)
def inverse_and_info(net: Network, matrix: Tensor, *, check_errors: bool) -> tuple[Tensor, Tensor]:
    order = _order(matrix)
    _spend(net, order, fake_of(net.node.args[0]).shape[:-2], order)
    identity = net.constant(torch.eye(order))
    solution, _, info = _eliminated(matrix, expand(identity, sizes(matrix)))
    if check_errors:
        require_regular(net, info)
    return solution, info


@converter(aten.linalg_solve.default)
def solve(net: Network, matrix: Tensor, given: Tensor, *, left: bool) -> Tensor:
    order = _order(matrix)
    if not left:
        return _transposed(solve(net, _transposed(matrix), _transposed(given), left=True))
    are_vectors = given.rank == 1 or given.shape == matrix.shape[:-1]
    if are_vectors and given.rank > 1 and given.is_dynamic:
        raise Decline("only dynamic sizes tell whether it solves for vectors", shape=True)
    solved = list(fake_of(net.node).shape) + ([1] if are_vectors else [])
    # One of the last two sizes is the order. Which one depends on the side that is solved for.
    _spend(net, order, solved[:-2], solved[-2] * solved[-1] // order)
    columns = unsqueeze(given, -1) if are_vectors else given
    batch = shaping.common_shape(matrix, columns)[:-2]
    solution, _, info = _eliminated(*(expand(x, batch + sizes(x)[-2:]) for x in (matrix, columns)))
    require_regular(net, info)
    return squeeze(solution, [-1]) if are_vectors else solution


@converter(aten.linalg_det.default, aten.det.default)
def determinant(net: Network, matrix: Tensor) -> Tensor:
    _spend(net, _order(matrix), fake_of(net.node.args[0]).shape[:-2], 1)
    return _eliminated(matrix, narrow(matrix, -1, 0, 1)).determinant


@converter(aten._linalg_check_errors.default)
def require_regular(net: Network, info: Tensor, api: str = "", *, is_matrix: bool = False) -> None:
    failure = f"{api} fails on its matrix" if api else "a matrix that is inverted is singular"
    net.require(info.equals(0), failure)


def _order(matrix: Tensor) -> int:
    order = matrix.shape[-1]
    if order == DYNAMIC or not order:
        raise Decline("the size of its matrices is dynamic or 0", shape=True)
    if order > LARGEST_ORDER * max(matrix.network.budget.scale, 1):
        raise Decline(
            f"{DETOUR.format(order)}. On an H200 that only just beat PyTorch at {LARGEST_ORDER} "
            "rows, and it is estimated to lose with more",
            "Leave it in PyTorch, or raise --max-extra-work.",
        )
    return order


def _spend(net: Network, order: int, batch: Sequence[Any], columns: Any) -> None:
    """Decline unless it pays to solve for ``columns`` columns with each matrix of a batch."""

    def cost(columns: int, *batch: int) -> Cost:
        cells = math.prod(batch) * order * (order + columns)
        return Cost(order * (MICROSECONDS_PER_STEP + cells * MICROSECONDS_PER_CELL), held=cells * 4)

    estimate = net.budget.estimate(cost, columns, *batch)
    net.budget.spend(estimate, LIBRARY_SPLIT, DETOUR.format(order))


def _transposed(x: Tensor) -> Tensor:
    return shaping.move_axis(x, -1, -2)


def _eliminated(matrix: Tensor, columns: Tensor) -> Eliminated:
    """Gauss-Jordan, in fp32. It uses no matrix product, which would have TF32's error."""
    net, order = matrix.network, matrix.shape[-1]
    table = shaping.concatenate([x.to(torch.float32) for x in (matrix, columns)], -1)
    rows = net.constant(torch.arange(order, dtype=torch.int32)[:, None])
    product, info, divisors = net.constant(1.0), net.constant(0, torch.int32), net.constant(1.0)
    for step in range(order):
        table, is_swapped = _with_pivot_at(table, step, rows)
        row = narrow(table, -2, step, 1)
        pivot = narrow(row, -1, step, 1)
        is_zero, is_own_row = pivot.equals(0), rows.equals(step)
        factors = where(is_zero, 0.0, narrow(table, -1, step, 1) / pivot)
        table = where(is_own_row, table, table - factors * row)
        product = product * where(is_swapped, -pivot, pivot)
        info = where(is_zero & info.equals(0), step + 1, info)
        divisors = where(is_own_row, pivot, divisors)
    solution = narrow(table, -1, order, size(columns, -1)) / divisors
    return Eliminated(solution, squeeze(product, [-2, -1]), squeeze(info, [-2, -1]))


def _with_pivot_at(table: Tensor, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Swaps into row ``step`` the row from there on whose entry in that column is the largest."""
    net, table = table.network, cut(table)  # fused, each step would repeat all that came before
    magnitudes = where(rows < step, -1.0, abs(narrow(table, -1, step, 1)))
    best = argmax(net, magnitudes, -2, True)
    source = where(rows.equals(step), best, where(rows.equals(best), step, rows))
    return cut(taken(table, -2, expand(source, sizes(table)))), ~best.equals(step)
