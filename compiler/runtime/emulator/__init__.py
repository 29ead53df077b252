"""Runs a TensorRT network definition on the CPU, by TensorRT's rules rather than PyTorch's."""

# Importing a family registers its layers.
from compiler.runtime.emulator import (  # noqa: F401
    indexing,
    linear,
    normalization,
    pointwise,
    quantization,
    reductions,
    resampling,
    shapes,
    sources,
    windows,
)
from compiler.runtime.emulator.interpreter import emulate
from compiler.runtime.emulator.layer_step import EmulatorError

__all__ = ["EmulatorError", "emulate"]
