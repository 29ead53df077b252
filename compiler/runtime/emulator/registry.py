"""Maps each TensorRT layer type to the function that emulates it."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from compiler.runtime.emulator.layer_step import LayerStep, require, require_same_dtype, widen

LayerResult = Tensor | tuple[Tensor, ...]
LayerFunction = Callable[[LayerStep], LayerResult]

_FUNCTIONS: dict[str, LayerFunction] = {}


def emulates(kind: str, *, in_fp32: bool = False) -> Callable[[LayerFunction], LayerFunction]:
    """Registers the function for a `LayerType` name.

    With `in_fp32`, the function sees fp16 and bf16 operands as fp32, and its results are rounded
    back. An overflow then appears at the layer whose output does not fit.
    """

    def register(function: LayerFunction) -> LayerFunction:
        _FUNCTIONS[kind] = (lambda step: _run_in_fp32(function, step)) if in_fp32 else function
        return function

    return register


def run_layer(kind: str, step: LayerStep) -> tuple[Tensor, ...]:
    require(kind in _FUNCTIONS, "the emulator does not know this layer type")
    return _as_tuple(_FUNCTIONS[kind](step))


def _run_in_fp32(function: LayerFunction, step: LayerStep) -> LayerResult:
    floats = [value for value in step.inputs if value is not None and value.is_floating_point()]
    if not floats:
        return function(step)
    require_same_dtype(*floats)

    def lookup(layer: object, role: str) -> Tensor | None:
        weights = step.weights(role)
        if weights is None:
            return None
        require_same_dtype(floats[0], weights)
        return weights.float()

    inputs = [None if value is None else widen(value) for value in step.inputs]
    results = _as_tuple(function(replace(step, inputs=inputs, lookup=lookup)))
    dtype = floats[0].dtype
    return tuple(value.to(dtype) if value.is_floating_point() else value for value in results)


def _as_tuple(result: LayerResult) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)
