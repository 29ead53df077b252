"""Activations."""

import math
from typing import Any

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.numerics import (
    activate,
    exp,
    expm1,
    floats,
    is_nan,
    log,
    log1p,
    maximum,
    minimum,
    operands,
    precise,
    where,
    widened,
)
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, narrow, reduce, reshape, size, squeeze, unsqueeze
from compiler.convert.tensor import Operand, Tensor

aten = ops.aten

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@converter(aten.relu)
def relu(net: Network, x: Tensor) -> Tensor:
    return activate(x, "RELU") if x.dtype.is_floating_point else maximum(widened(x), 0)


@converter(aten.sigmoid, aten.special_expit)
def sigmoid(net: Network, x: Tensor) -> Tensor:
    return activate(x.to(net.dtype), "SIGMOID")


@converter(aten.tanh.default)
def tanh(net: Network, x: Tensor) -> Tensor:
    return activate(x.to(net.dtype), "TANH")


@converter(aten.gelu)
def gelu(net: Network, x: Tensor, *, approximate: str) -> Tensor:
    return activate(x, "GELU_TANH" if approximate == "tanh" else "GELU_ERF")


@converter(aten.silu)
def silu(net: Network, x: Tensor) -> Tensor:
    return x * activate(x, "SIGMOID")


@converter(aten.mish)
def mish(net: Network, x: Tensor) -> Tensor:
    return precise(x) * activate(log1p(exp(precise(x))), "TANH")


@converter(aten.hardtanh)
def hardtanh(net: Network, x: Tensor, low: Operand, high: Operand) -> Tensor:
    """Not the CLIP layer, which turns NaN into a bound."""
    x, lowest, highest = operands(net, x, low, high)
    return minimum(maximum(x, lowest), highest)


@converter(aten.relu6)
def relu6(net: Network, x: Tensor) -> Tensor:
    return hardtanh(net, x, 0, 6)


@converter(aten.hardsigmoid)
def hardsigmoid(net: Network, x: Tensor) -> Tensor:
    return where(is_nan(x), x, _hard_gate(x))


def _hard_gate(x: Tensor) -> Tensor:
    return activate(x, "HARD_SIGMOID", alpha=1 / 6, beta=0.5)  # which drops NaN


@converter(aten.hardswish)
def hardswish(net: Network, x: Tensor) -> Tensor:
    return x * _hard_gate(x)


@converter(aten.leaky_relu)
def leaky_relu(net: Network, x: Tensor, slope: Operand) -> Tensor:
    if isinstance(slope, Tensor):
        return where(x > 0, x, x * slope.to(x.dtype))
    return activate(x, "LEAKY_RELU", alpha=slope)


@converter(aten.prelu)
def prelu(net: Network, x: Tensor, slopes: Tensor) -> Tensor:
    per_channel = reshape(slopes, [-1 if axis == 1 else 1 for axis in range(x.rank)])
    return prelu_kernel(net, x, per_channel)


@converter(aten._prelu_kernel)
def prelu_kernel(net: Network, x: Tensor, slopes: Tensor) -> Tensor:
    return net.add("parametric_relu", *net.aligned(x, slopes))


@converter(aten.elu)
def elu(net: Network, x: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale == 1:
        result = activate(precise(x), "ELU", alpha=alpha)
    else:
        result = where(x > 0, precise(x), alpha * expm1(precise(x) * input_scale))
    return result if scale == 1 else result * scale


@converter(aten.selu)
def selu(net: Network, x: Tensor) -> Tensor:
    return activate(precise(x), "SELU", alpha=SELU_ALPHA, beta=SELU_SCALE)


@converter(aten.celu)
def celu(net: Network, x: Tensor, alpha: float) -> Tensor:
    return elu(net, x, alpha, 1, 1 / alpha)


@converter(aten.softplus)
def softplus(net: Network, x: Tensor, beta: Operand, threshold: Operand) -> Tensor:
    scaled = precise(x) * beta
    return where(scaled > threshold, precise(x), log1p(exp(scaled)) / beta)


@converter(aten.log_sigmoid)
def log_sigmoid(net: Network, x: Tensor) -> Tensor:
    x = precise(x)
    return minimum(x, 0) - log1p(exp(-abs(x)))


@converter(aten.threshold)
def threshold(net: Network, x: Tensor, limit: Operand, value: Operand) -> Tensor:
    x, replacement = operands(net, x, value)
    return where(precise(x) <= net.tensor(limit, precise(x).dtype), replacement, x)


@converter(aten.hardshrink)
def hardshrink(net: Network, x: Tensor, limit: Operand) -> Tensor:
    return where(abs(x) <= limit, 0, x)


@converter(aten.softshrink)
def softshrink(net: Network, x: Tensor, limit: Operand) -> Tensor:
    x, bound = floats(net, x, limit)
    return x - minimum(maximum(x, -bound), bound)


@converter(aten.glu)
def glu(net: Network, x: Tensor, dim: int) -> Tensor:
    half = size(x, dim) // 2
    return narrow(x, dim, 0, half) * activate(narrow(x, dim, half, half), "SIGMOID")


@converter(aten.softmax.int, aten._softmax, aten.special_softmax)
def softmax(net: Network, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    if x.rank < 2:  # the layer needs two axes
        return squeeze(softmax(net, unsqueeze(x, 0), -1), [0])
    return net.add("softmax", x.to(net.dtype), axes=1 << axis_of(dim, x.rank))


@converter(aten._safe_softmax)
def safe_softmax(net: Network, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    is_masked = reduce(x, "MAX", [dim], keepdim=True).equals(-math.inf)
    return where(is_masked, 0, softmax(net, x, dim))


@converter(aten.log_softmax.int, aten._log_softmax, aten.special_log_softmax)
def log_softmax(net: Network, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    x = x.to(net.dtype).to(torch.float32)  # the log of a softmax would underflow to -inf
    shifted = x - reduce(x, "MAX", [dim], keepdim=True)
    return shifted - log(reduce(exp(shifted), "SUM", [dim], keepdim=True))
