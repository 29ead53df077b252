"""Ops of our own: products that read an operand with its last two axes swapped, as TensorRT's
layer can, and the one that ``compiler.graph.breaks`` describes."""

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("trtviz", "FRAGMENT")
_FLAGS = "bool transpose_first, bool transpose_second"


def _matmul(first: Tensor, second: Tensor, transpose_first: bool, transpose_second: bool) -> Tensor:
    return (first.mT if transpose_first else first) @ (second.mT if transpose_second else second)


def _linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, transpose_first: bool, transpose_second: bool
) -> Tensor:
    x, weight = x.mT if transpose_first else x, weight.mT if transpose_second else weight
    return torch.nn.functional.linear(x, weight, bias)


def _graph_break(values: list[Tensor], *_: object) -> list[Tensor]:
    return [value.clone() for value in values]


_LIBRARY.define("graph_break(Tensor[] values, Tensor[] after, str reason, str remedy) -> Tensor[]")
_LIBRARY.impl("graph_break", _graph_break, "CompositeExplicitAutograd")
_LIBRARY.define(f"matmul(Tensor self, Tensor other, {_FLAGS}) -> Tensor")
_LIBRARY.define(f"linear(Tensor input, Tensor weight, Tensor? bias, {_FLAGS}) -> Tensor")
_LIBRARY.impl("matmul", _matmul, "CompositeImplicitAutograd")
_LIBRARY.impl("linear", _linear, "CompositeImplicitAutograd")

TRANSPOSING_MATMUL = torch.ops.trtviz.matmul.default
TRANSPOSING_LINEAR = torch.ops.trtviz.linear.default
