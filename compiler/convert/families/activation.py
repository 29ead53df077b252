"""Activations."""

from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor

aten = ops.aten


@converter(aten.relu)
def relu(net: Network, x: Tensor) -> Tensor:
    return net.add("activation", x, net.trt.ActivationType.RELU)
