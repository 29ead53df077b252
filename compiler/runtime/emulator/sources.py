"""Layers that make a tensor from settings or shapes, and assertions, which make none."""

import math

import torch
from torch import Tensor

from compiler.device.nibbles import unpacked
from compiler.runtime.emulator.layer_step import (
    EmulatorError,
    LayerStep,
    along,
    require,
    torch_dtype,
)
from compiler.runtime.emulator.registry import emulates


@emulates("CONSTANT")
def constant(step: LayerStep) -> Tensor:
    shape = tuple(step.layer.shape)
    if math.prod(shape) == 0:
        return torch.empty(shape, dtype=torch_dtype(step.layer.get_output(0).dtype))
    weights = step.weights("weights")
    if weights is None:
        raise EmulatorError("its weights are missing")
    is_packed = step.layer.get_output(0).dtype.name == "INT4"
    return (unpacked(weights) if is_packed else weights).reshape(shape)


@emulates("SHAPE")
def shape_of(step: LayerStep) -> Tensor:
    return torch.tensor(step.operand().shape, dtype=torch.int64)


@emulates("FILL")
def fill(step: LayerStep) -> Tensor:
    operation = step.layer.operation.name
    require(operation == "LINSPACE", f"the emulator cannot reproduce {operation}")
    shape = step.required_dimensions(0, "shape")
    dtype = torch_dtype(step.layer.to_type)
    start = _fill_parameter(step, 1, "alpha", dtype)
    deltas = _fill_parameter(step, 2, "beta", dtype).reshape(-1)
    require(len(deltas) == len(shape), f"{len(deltas)} deltas for rank {len(shape)}")
    result = start.reshape(())
    for axis, length in enumerate(shape):
        result = result + along(torch.arange(length, dtype=dtype) * deltas[axis], axis, len(shape))
    return result


def _fill_parameter(step: LayerStep, index: int, setting: str, dtype: torch.dtype) -> Tensor:
    value = step.optional(index)
    if value is not None:
        return value.to(dtype)
    number = getattr(step.layer, setting)
    return torch.tensor(number if dtype.is_floating_point else int(number), dtype=dtype)


@emulates("ASSERTION")
def assertion(step: LayerStep) -> tuple[Tensor, ...]:
    require(step.operand().all(), f"assertion failed: {step.layer.message}")
    return ()
