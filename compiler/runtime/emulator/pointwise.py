"""Layers that compute each element on its own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from compiler.runtime.emulator.layer_step import (
    LayerStep,
    require,
    require_broadcastable,
    require_broadcastable_to,
    require_same_dtype,
    torch_dtype,
)
from compiler.runtime.emulator.registry import emulates


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return left / right if left.is_floating_point() else _divide_integers(left, right, "trunc")


def _floor_divide(left: Tensor, right: Tensor) -> Tensor:
    # The floor of the rounded quotient: 1 // 0.1 is 10 here, and 9 in PyTorch.
    if left.is_floating_point():
        return torch.floor(left / right)
    return _divide_integers(left, right, "floor")


def _divide_integers(left: Tensor, right: Tensor, rounding: str) -> Tensor:
    require(left.numel() == 0 or right.all(), "integer division by zero")
    # This quotient overflows, and the CPU answers by killing the process.
    overflows = (left == torch.iinfo(left.dtype).min) & (right == -1)
    require(not overflows.any(), "integer division overflows")
    return torch.div(left, right, rounding_mode=rounding)


def _clip(value: Tensor, low: float, high: float) -> Tensor:
    """On a GPU, a NaN becomes one of the bounds."""
    return value.clamp(max=high).clamp(min=low).masked_fill(value.isnan(), low)


_LOGICAL = ("AND", "OR", "XOR")

_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "SUB": torch.sub,
    "PROD": torch.mul,
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "POW": torch.pow,
    "MAX": torch.fmax,  # On a GPU, whether a NaN survives depends on its side and its dtype.
    "MIN": torch.fmin,
    "AND": torch.logical_and,
    "OR": torch.logical_or,
    "XOR": torch.logical_xor,
    "EQUAL": torch.eq,
    "GREATER": torch.gt,
    "LESS": torch.lt,
}

# The other unary operations have the same name in torch, in lower case.
_UNARY_NAMES = {"RECIP": "reciprocal", "NOT": "logical_not"}

_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "RELU": lambda x, alpha, beta: torch.relu(x),
    "SIGMOID": lambda x, alpha, beta: torch.sigmoid(x),
    "TANH": lambda x, alpha, beta: torch.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: torch.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: torch.where(x >= 0, x, alpha * torch.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * torch.where(x > 0, x, alpha * torch.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + x.abs()),
    "SOFTPLUS": lambda x, alpha, beta: alpha * torch.log1p(torch.exp(beta * x)),
    "CLIP": lambda x, alpha, beta: _clip(x, alpha, beta),
    "HARD_SIGMOID": lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * torch.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: torch.where(x > alpha, x, 0),
    "GELU_ERF": lambda x, alpha, beta: functional.gelu(x),
    "GELU_TANH": lambda x, alpha, beta: functional.gelu(x, approximate="tanh"),
}


@emulates("IDENTITY")
def identity(step: LayerStep) -> Tensor:
    return step.operand()


@emulates("CAST")
def cast(step: LayerStep) -> Tensor:
    value, dtype = step.operand(), torch_dtype(step.layer.to_type)
    if value.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        return _truncate(value.double(), dtype)
    return value.to(dtype)


def _truncate(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Saturates, as CUDA's conversion does; the CPU's turns +inf into the lowest integer."""
    if dtype == torch.uint8:
        require(((value > -1) & (value < 256)).all(), "a cast to uint8 is out of range")
    limits = torch.iinfo(dtype)
    result = value.nan_to_num(0).clamp(min=float(limits.min)).to(dtype)
    return result.masked_fill(value >= float(limits.max), limits.max)


@emulates("ELEMENTWISE", in_fp32=True)
def elementwise(step: LayerStep) -> Tensor:
    left, right = step.operands()
    operation = step.layer.op.name
    require_same_dtype(left, right)
    require_broadcastable(left.shape, right.shape)
    if operation != "EQUAL":
        accepted = (left.dtype == torch.bool) == (operation in _LOGICAL)
        require(accepted, f"{operation} does not take {left.dtype}")
    return _BINARY[operation](left, right)


@emulates("UNARY", in_fp32=True)
def unary(step: LayerStep) -> Tensor:
    operation = step.layer.op.name
    function: Callable[[Tensor], Tensor]
    function = getattr(torch, _UNARY_NAMES.get(operation, operation.lower()))
    return function(step.operand())


@emulates("ACTIVATION", in_fp32=True)
def activation(step: LayerStep) -> Tensor:
    return _ACTIVATIONS[step.layer.type.name](step.operand(), step.layer.alpha, step.layer.beta)


@emulates("PARAMETRIC_RELU", in_fp32=True)
def parametric_relu(step: LayerStep) -> Tensor:
    value, slopes = step.operands()
    require_broadcastable_to(slopes, value.shape)
    return torch.where(value >= 0, value, value * slopes)


@emulates("SELECT")
def select(step: LayerStep) -> Tensor:
    condition, chosen, otherwise = step.operands()
    require(condition.dtype == torch.bool, f"the condition is {condition.dtype}, not bool")
    require_same_dtype(chosen, otherwise)
    require_broadcastable(condition.shape, chosen.shape, otherwise.shape)
    return torch.where(condition, chosen, otherwise)
