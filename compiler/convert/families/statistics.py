"""Variances and norms."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import ops

from compiler.convert.families.reduction import Dims, count_of, extremum, reduce
from compiler.convert.network import Network
from compiler.convert.numerics import floats, maximum, sqrt
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import unsqueeze
from compiler.convert.tensor import Operand, Tensor

aten = ops.aten

MOST_DIFFERENCES = 1 << 28
Report = Callable[[Tensor, Tensor], Any]
REPORTS: dict[str, Report] = {
    "var": lambda variance, mean: variance,
    "std": lambda variance, mean: sqrt(variance),
    "var_mean": lambda variance, mean: (variance, mean),
    "std_mean": lambda variance, mean: (sqrt(variance), mean),
}


def _corrected(
    report: Report, net: Network, x: Tensor, dims: Dims, *, correction: Any, keepdim: bool
) -> Any:
    x, count, lost = floats(net, x, count_of(x, dims), 1 if correction is None else correction)
    deviation = x - reduce(x, "AVG", dims, keepdim=True)
    squares = reduce(deviation * deviation, "SUM", dims, keepdim)
    return report(squares / maximum(count - lost, 0), reduce(x, "AVG", dims, keepdim))


def _along(report: Report, net: Network, x: Tensor, dims: Dims, unbiased: bool, keep: bool) -> Any:
    return _corrected(report, net, x, dims, correction=int(unbiased), keepdim=keep)


def _overall(report: Report, net: Network, x: Tensor, unbiased: bool) -> Any:
    return _along(report, net, x, None, unbiased, False)


for _name, _report in REPORTS.items():
    converter(f"aten.{_name}.correction")(partial(_corrected, _report))
    converter(f"aten.{_name}.dim")(partial(_along, _report))
    converter(f"aten.{_name}.default")(partial(_overall, _report))


@converter(aten.linalg_vector_norm, aten.norm.Scalar, aten.norm.ScalarOpt_dim)
@converter(aten.norm.ScalarOpt_dtype, aten.norm.ScalarOpt_dim_dtype)
def vector_norm(
    net: Network,
    x: Tensor,
    order: "Operand | None",
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    if isinstance(order, Tensor):
        raise Decline("the order of the norm is not a constant")
    x = x.to(torch.float32)
    if order is None or order == 2:
        return sqrt(reduce(x * x, "SUM", dims, keepdim))
    if math.isinf(order):
        return extremum(abs(x), "MAX" if order > 0 else "MIN", dims, keepdim)
    if order == 0:
        return reduce((~x.equals(0)).to(torch.float32), "SUM", dims, keepdim)
    if order == 1:
        return reduce(abs(x), "SUM", dims, keepdim)
    return reduce(abs(x) ** order, "SUM", dims, keepdim) ** (1 / order)


@converter(aten.frobenius_norm.dim)
def frobenius_norm(net: Network, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    return vector_norm(net, x, 2, dims, keepdim)


@converter(aten.dist)
def dist(net: Network, x: Tensor, y: Tensor, order: Operand) -> Tensor:
    return vector_norm(net, x - y, order)


@converter(aten.cdist, aten._cdist_forward)
def cdist(net: Network, x: Tensor, y: Tensor, order: float, compute_mode: int | None) -> Tensor:
    """From the differences. Through a matrix product, TF32 would swamp the small distances."""
    differences = unsqueeze(x, -2) - unsqueeze(y, -3)
    if abs(math.prod(differences.shape)) > MOST_DIFFERENCES:
        remedy = "Expand the square, and write it with a matrix product."
        raise Decline("it takes too many differences", remedy, shape=True)
    return vector_norm(net, differences, order, -1)
