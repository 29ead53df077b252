"""Python's numbers, where they depend on a dynamic size. Inside an engine each is a rank-0 tensor.

Their comparisons and logic are with those of tensors.
"""

from functools import partial
from typing import Any

import torch
from torch import fx, ops

from compiler.convert.families import arithmetic, comparison, division, unary
from compiler.convert.network import Network
from compiler.convert.numerics import sqrt
from compiler.convert.registry import Converter, Decline, converter
from compiler.convert.shaping import product, size, sizes
from compiler.convert.tensor import Size, Tensor
from compiler.program.program import fake_of

aten = ops.aten


@converter(aten.sym_size.int)
def sym_size(net: Network, x: Tensor, dim: int) -> Size:
    return size(x, dim)


@converter(aten.sym_numel)
def sym_numel(net: Network, x: Tensor) -> Size:
    return product(sizes(x))


@converter("torch.sym_sum")
def sym_sum(net: Network, *terms: "Size | list[Size]") -> Size:
    first, *others = (x for term in terms for x in (term if isinstance(term, list) else [term]))
    return sum(others, first)


def _round(net: Network, x: Tensor, digits: int = 0) -> Tensor:
    return unary.round_(net, x.to(torch.float32) if digits < 0 else x, decimals=digits)


OPERATORS: dict[str, Converter] = {
    "operator.add": arithmetic.add,
    "operator.sub": arithmetic.sub,
    "operator.mul": arithmetic.mul,
    "operator.pow": arithmetic.power,
    "operator.truediv": division.div,
    "operator.floordiv": division.floor_divide,
    "operator.mod": division.remainder,
    "operator.neg": lambda net, x: 0 - x,
    "operator.abs": lambda net, x: abs(x),
    "operator.pos torch.sym_float torch.sym_int math.trunc": lambda net, x: x.to(net.dtype),
    "torch.sym_sqrt torch._sym_sqrt": lambda net, x: sqrt(x.to(torch.float32)),
    "torch.sym_max": comparison.maximum,
    "torch.sym_min": comparison.minimum,
    "torch.sym_ite": comparison.where_,
    "math.floor": unary.floor,
    "math.ceil": unary.ceil,
    "builtins.round": _round,
}


def _operator(function: Converter, net: Network, *args: Any) -> Tensor:
    # In Python int(90 * 0.7) is 62, and in fp32 it is 63.
    if net.trial and _is_rounded(net.node) and _gives_integer(net.node):
        raise Decline(
            "an integer depends on how float64 rounds this, and TensorRT has no float64",
            "Work the size out in integers, as in n * 7 // 10.",
        )
    return function(net, *args)


def _is_float(node: fx.Node) -> bool:
    return isinstance(fake_of(node), float | torch.SymFloat)


def _is_rounded(node: fx.Node) -> bool:
    """Whether it comes from a fraction whose product with a size does not fit in fp32."""
    is_long = any(isinstance(x, float) and x * 256 % 1 for x in node.args)
    return is_long or any(map(_is_rounded, filter(_is_float, node.all_input_nodes)))


def _gives_integer(node: fx.Node) -> bool:
    if _is_float(node):
        return any(map(_gives_integer, node.users))
    return isinstance(fake_of(node), int | torch.SymInt)


for _names, _function in OPERATORS.items():
    converter(*_names.split())(partial(_operator, _function))
