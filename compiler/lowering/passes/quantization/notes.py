"""The note on each quantize and dequantize node, which is how its scales reach the inspector."""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import fx

from compiler.convert.quantized_layers import int4_shift
from compiler.lowering.passes.quantization.nodes import grid_of, operand, quantizers
from compiler.program.fakes import dtype_name, size_of
from compiler.program.program import Program, fake_of, weight_of
from compiler.program.quantized_ops import CONVOLUTION, FP8, QUANTIZE
from compiler.program.weights import WeightsMissing


def describe(program: Program, obstacles: Mapping[fx.Node, str]) -> None:
    """``obstacles`` says why the product that reads a node cannot work on its levels."""
    for node in quantizers(program):
        levels = fake_of(node if node.target is QUANTIZE else operand(node))
        scale, zero_point = grid_of(node)
        parts = [_format(node, levels.dtype)]
        parts.append(_numbers("scale", scale, levels) if scale else "no scale")
        parts += [_numbers("zero point", zero_point, levels)] if zero_point else []
        node.meta["note"] = ", ".join(parts) + _outlook(node, levels.dtype, obstacles.get(node))


def _format(node: fx.Node, dtype: torch.dtype) -> str:
    weight = weight_of(operand(node)) if dtype in (torch.int8, torch.uint8) else None
    with suppress(WeightsMissing):
        if weight and int4_shift(weight.tensor(), bool(grid_of(node).zero_point)) is not None:
            return "int4"
    return "fp8" if dtype == FP8 else dtype_name(dtype)


def _outlook(node: fx.Node, dtype: torch.dtype, obstacle: str | None) -> str:
    if obstacle:
        return f". Its product runs in floats: {obstacle}"
    is_activation = node.target is not QUANTIZE and not weight_of(operand(node))
    if is_activation and (dtype, node.kwargs.get("product")) == (torch.int8, CONVOLUTION):
        return ". On TensorRT-RTX its product runs in floats: there is no int8 convolution"
    return ""


def _numbers(word: str, numbers: fx.Node, levels: torch.Tensor) -> str:
    shape = fake_of(numbers).shape
    name = f"{word}s {_granularity(shape, levels.shape)}" if shape else word
    if not (weight := weight_of(numbers)):
        return f"{name} computed at run time"
    with suppress(WeightsMissing):
        extremes = weight.tensor().aminmax() if weight.shape.numel() else ()
        return f"{name} {' to '.join(dict.fromkeys(f'{float(x):.4g}' for x in extremes))}"
    return name


def _granularity(counts: torch.Size, shape: torch.Size) -> str:
    """As ``(one per 1×32)``, where each size is that of a block."""
    block = (
        size_of(length) if size_of(count) == 1 else size_of(length // count)
        for count, length in zip(counts, shape)
    )
    return f"(one per {'×'.join(map(str, block))})"
