"""Python's numbers, where they depend on a dynamic size. Inside an engine each is a rank-0 tensor.

Their comparisons and logic are with those of tensors.
"""

import torch
from torch import ops

from compiler.convert.families import arithmetic, comparison, division, unary
from compiler.convert.network import Network
from compiler.convert.numerics import sqrt
from compiler.convert.registry import Converter, converter
from compiler.convert.shaping import product, size, sizes
from compiler.convert.tensor import Size, Tensor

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


for _names, _function in OPERATORS.items():
    converter(*_names.split())(_function)
