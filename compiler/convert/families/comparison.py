"""Comparisons, and choosing between values."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import ops

from compiler.convert import numerics
from compiler.convert.network import Network, promoted
from compiler.convert.numerics import is_finite, is_nan, operands, precise, where, widened
from compiler.convert.registry import converter
from compiler.convert.tensor import Operand, Tensor
from compiler.convert.workarounds.view_guard import isolated
from compiler.program.ops import may_alias

aten = ops.aten

Relation = Callable[[Tensor, Tensor], Tensor]


def _at_most(x: Tensor, y: Tensor) -> Tensor:
    return x <= y if x.dtype.is_floating_point else ~(x > y)


RELATIONS: dict[tuple[str, ...], Relation] = {
    ("eq",): Tensor.equals,
    ("ne", "not_equal"): lambda x, y: ~x.equals(y),
    ("lt", "less"): lambda x, y: x < y,
    ("gt", "greater"): lambda x, y: x > y,
    ("le", "less_equal"): _at_most,
    ("ge", "greater_equal"): lambda x, y: _at_most(y, x),
}
TESTS: dict[str, Callable[[Tensor], Tensor]] = {
    "isnan": is_nan,
    "isinf": numerics.is_inf,
    "isfinite": is_finite,
    "isposinf": lambda x: x.to(torch.float32).equals(math.inf),
    "isneginf": lambda x: x.to(torch.float32).equals(-math.inf),
    "isreal": lambda x: ~numerics.never(x),
    "signbit": numerics.sign_bit,
}


def _compare(relation: Relation, net: Network, x: Operand, y: Operand) -> Tensor:
    return relation(*operands(net, x, y, dtype=promoted(x, y)))


def _test(test: Callable[[Tensor], Tensor], net: Network, x: Tensor) -> Tensor:
    return test(x)


for _names, _relation in RELATIONS.items():
    _ops = [f"aten.{name}.{overload}" for name in _names for overload in ("Tensor", "Scalar")]
    converter(*_ops, f"operator.{_names[0]}")(partial(_compare, _relation))
for _name, _function in TESTS.items():
    converter(f"aten.{_name}.default")(partial(_test, _function))


@converter(aten.isclose)
def isclose(
    net: Network, x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool
) -> Tensor:
    x, y = widened(x), widened(y)
    same = x.equals(y) | (is_nan(x) & is_nan(y)) if equal_nan else x.equals(y)
    if not x.dtype.is_floating_point:
        x, y = numerics.floats(net, x, y)
    error, allowed = abs(x - y), (abs(precise(y) * rtol) + atol).to(x.dtype)
    return same | (is_finite(error) & (error <= allowed))


@converter(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where_(net: Network, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    if net.dtype == torch.bool:
        chosen, otherwise = net.tensor(x, torch.bool), net.tensor(y, torch.bool)
    else:
        chosen, otherwise = operands(net, x, y)
    if _may_be_one_value(chosen, otherwise):
        # The builder moves reshapes past a select, and crashes if its branches are then the same.
        condition = isolated(net.tensor(condition, torch.bool, net.result.dim()))
    return where(condition, chosen, otherwise)


def _may_be_one_value(x: Tensor, y: Tensor) -> bool:
    """Whether the node's two branches could be one tensor, reshaped in different ways."""
    if x.weight or y.weight or not (x.rank or y.rank):
        return False
    if not (x.is_dynamic and y.is_dynamic) and math.prod(x.shape) != math.prod(y.shape):
        return False
    sources = x.network.node.all_input_nodes
    has_view = any(node.op == "call_function" and may_alias(node.target) for node in sources)
    return has_view or x.rank != y.rank


@converter(aten.masked_fill)
def masked_fill(net: Network, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where_(net, mask, value, x)


@converter(aten.maximum, aten.max.other, aten.clamp_min)
def maximum(net: Network, x: Operand, y: Operand) -> Tensor:
    return numerics.maximum(*operands(net, x, y))


@converter(aten.minimum, aten.min.other, aten.clamp_max)
def minimum(net: Network, x: Operand, y: Operand) -> Tensor:
    return numerics.minimum(*operands(net, x, y))


@converter(aten.fmax)
def fmax(net: Network, x: Tensor, y: Tensor) -> Tensor:
    x, y = operands(net, x, y)
    return where((x > y) | is_nan(y), x, y)


@converter(aten.fmin)
def fmin(net: Network, x: Tensor, y: Tensor) -> Tensor:
    x, y = operands(net, x, y)
    return where((x < y) | is_nan(y), x, y)


@converter(aten.clamp, aten.clip)
def clamp(net: Network, x: Tensor, low: "Operand | None", high: "Operand | None") -> Tensor:
    (x,) = operands(net, x)
    x = x if low is None else numerics.maximum(x, *operands(net, low))
    return x if high is None else numerics.minimum(x, *operands(net, high))


@converter(aten.nan_to_num)
def nan_to_num(
    net: Network, x: Tensor, nan: float | None, posinf: float | None, neginf: float | None
) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    limits = torch.finfo(x.dtype)
    result = where(x.equals(math.inf), limits.max if posinf is None else posinf, x)
    result = where(x.equals(-math.inf), limits.min if neginf is None else neginf, result)
    return where(is_nan(x), nan or 0.0, result)


@converter(aten.heaviside)
def heaviside(net: Network, x: Tensor, at_zero: Tensor) -> Tensor:
    x, at_zero = operands(net, x, at_zero)
    return where(x.equals(0), at_zero, (x > 0).to(x.dtype))
