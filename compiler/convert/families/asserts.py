"""The model's own asserts on the values of tensors."""

import torch
from torch import ops

from compiler.convert.families import reduction
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor

aten = ops.aten


@converter(aten._assert_async)
def assert_async(net: Network, x: Tensor, message: str = "") -> None:
    net.require(x.to(torch.bool), message or "an assert of the model does not hold")


@converter(aten._is_all_true)
def is_all_true(net: Network, x: Tensor) -> Tensor:
    return ~is_any_true(net, ~x)


@converter(aten._is_any_true)
def is_any_true(net: Network, x: Tensor) -> Tensor:
    return reduction.reduce(x.to(torch.int32), "SUM", None) > 0
