"""The quantization ops of torch, torchao and Model Optimizer, as ours."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.convert.registry import converter_for
from compiler.lowering.passes.quantization.nodes import (
    FLOATS,
    FP8_LEVELS,
    Grid,
    Levels,
    dequantize,
    grid,
    operand,
    quantize,
)
from compiler.lowering.rewriting.building import cast, same_shape
from compiler.lowering.rewriting.constants import ConstantFolder, constant_nodes
from compiler.program.ops import arguments, op_name
from compiler.program.program import Program, fake_of, weight_of
from compiler.program.quantized_ops import FP8, FP8_MAX

aten = ops.aten
INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32)
LEAST_INTEGER_AMAX = 2.0**-24
LEAST_FP8_AMAX = FP8_MAX / torch.finfo(torch.float32).max
"""Model Optimizer takes a range up to these for none."""


class Scheme(NamedTuple):
    grid: Grid
    lowest: float | None = None
    highest: float | None = None
    """None for the whole range of the levels' dtype."""
    is_fp8: bool = False


Reader = Callable[..., Scheme | None]
"""Takes the program, the operand's shape, and the op's further arguments."""


def _per_tensor(program: Program, shape: Any, *given: Any) -> Scheme | None:
    scale, zero_point, lowest, highest, *_ = given
    return Scheme(grid(program, [], scale, zero_point), lowest, highest)


def _per_channel(program: Program, shape: Any, *given: Any) -> Scheme | None:
    scale, zero_point, axis, lowest, highest, *_ = given
    counts = [size if index == axis % len(shape) else 1 for index, size in enumerate(shape)]
    return _if_whole(zero_point, Scheme(grid(program, counts, scale, zero_point), lowest, highest))


def _per_token(program: Program, shape: Any, *given: Any) -> Scheme | None:
    scale, zero_point, lowest, highest, *_ = given
    return Scheme(grid(program, [*shape[:-1], 1], scale, zero_point), lowest, highest)


def _per_group(program: Program, shape: Any, *given: Any) -> Scheme | None:
    scale, zero_point, lowest, highest, _, group, *_ = given
    counts = [*shape[:-1], max(shape[-1] // group, 1)]
    return Scheme(grid(program, counts, scale, zero_point), lowest, highest)


def _affine(program: Program, shape: Any, *given: Any) -> Scheme | None:
    block, scale, zero_point, _, lowest, highest, *_ = given
    counts = [
        1 if same_shape([size], [fake_of(length)]) else size // fake_of(length)
        for size, length in zip(shape, block)
    ]
    if zero_point is not None and 0 in fake_of(zero_point).shape[:1]:
        zero_point = None
    return Scheme(grid(program, counts, scale, zero_point), lowest, highest)


def _affine_fp8(program: Program, shape: Any, scale: fx.Node, *_: Any) -> Scheme | None:
    return Scheme(grid(program, _broadcast_counts(scale, shape), scale))


def _model_optimizer(program: Program, shape: Any, *given: Any) -> Scheme | None:
    """It gives the largest magnitude, and not the scale."""
    amax, bits, exponent_bits, is_unsigned, is_narrow, *_ = given
    amax, is_fp8 = cast(program, amax, torch.float32), (bits, exponent_bits) == (8, 4)
    if is_fp8:
        lowest, highest = -FP8_MAX, FP8_MAX
        is_empty = program.call(aten.le.Scalar, amax, LEAST_FP8_AMAX)
        amax = program.call(aten.masked_fill.Scalar, amax, is_empty, 1.0)
    else:
        highest = 2 ** (bits - 1 + is_unsigned) - 1
        lowest = 0 if is_unsigned else -highest if is_narrow else -highest - 1
        amax = program.call(aten.clamp_min.default, amax, LEAST_INTEGER_AMAX)
    scale = program.call(aten.div.Tensor, amax, highest)
    return Scheme(grid(program, _broadcast_counts(scale, shape), scale), lowest, highest, is_fp8)


def _broadcast_counts(scale: fx.Node, shape: Any) -> list[Any]:
    return [*[1] * (len(shape) - fake_of(scale).dim()), *fake_of(scale).shape]


def _if_whole(zero_point: fx.Node | None, scheme: Scheme) -> Scheme | None:
    """Fake quantization adds a zero point that is not an integer before it rounds."""
    return None if zero_point is not None and fake_of(zero_point).is_floating_point() else scheme


READERS: dict[str, Reader] = {
    **{
        f"quantized_decomposed.{direction}_per_{unit}": reader
        for direction in ("quantize", "dequantize")
        for unit, reader in {
            "tensor": _per_tensor,
            "channel": _per_channel,
            "token": _per_token,
            "channel_group": _per_group,
        }.items()
    },
    "quantized_decomposed.fake_quant_per_channel": _per_channel,
    "aten.fake_quantize_per_tensor_affine": _per_tensor,
    "aten.fake_quantize_per_channel_affine": _per_channel,
    "torchao.quantize_affine": _affine,
    "torchao.dequantize_affine": _affine,
    "torchao.quantize_affine_float8_non_decomposed": _affine_fp8,
    "torchao.dequantize_affine_float8_non_decomposed": _affine_fp8,
    "tensorrt.quantize_op": _model_optimizer,
}


def unify_library_ops(program: Program) -> None:
    program.rewrite(_Unifier(program).rule, *READERS)


class _Unifier:
    def __init__(self, program: Program) -> None:
        self._program, self._folder = program, ConstantFolder()

    def rule(self, program: Program, node: fx.Node) -> fx.Node | None:
        x, (_, *given) = operand(node), arguments(node).values()
        taken, gives = fake_of(x).dtype, fake_of(node).dtype
        if converter_for(node.target) or not {taken, gives} <= {*FLOATS, *INTEGERS, FP8}:
            return None  # a converter is the user's own
        name = op_name(node.target).rpartition(".")[0]
        if "dequantize" not in name and self._is_constant(node):
            # The library's own op rounds the weights, so that no level tips the other way.
            x = program.constant(self._folder.weight(node))
            if gives not in FLOATS:
                return x
        scheme = READERS[name](program, list(fake_of(x).shape), *given)
        if scheme is None:
            return None
        if "dequantize" in name:
            return dequantize(program, x, scheme.grid, gives)
        if any(isinstance(limit, fx.Node) for limit in (scheme.lowest, scheme.highest)):
            return None
        levels = quantize(program, x, scheme.grid, _levels(scheme, gives))
        return dequantize(program, levels, scheme.grid, gives) if gives in FLOATS else levels

    def _is_constant(self, node: fx.Node) -> bool:
        if not all(x in self._constants or weight_of(x) for x in node.all_input_nodes):
            return False
        self._folder.add(node)
        return True

    @cached_property
    def _constants(self) -> dict[fx.Node, None]:
        constants = constant_nodes(self._program)
        for node in constants:
            self._folder.add(node)
        return constants


def _levels(scheme: Scheme, given: torch.dtype) -> Levels:
    """``given`` is the dtype of the op's result, which holds values if it also dequantizes."""
    if scheme.is_fp8 or given == FP8:
        return FP8_LEVELS
    whole = torch.iinfo(torch.int32 if given in FLOATS else given)
    lowest = whole.min if scheme.lowest is None else scheme.lowest
    highest = whole.max if scheme.highest is None else scheme.highest
    if given in FLOATS:
        holding = (torch.iinfo(dtype) for dtype in (torch.int8, torch.uint8))
        name = next((i.dtype for i in holding if i.min <= lowest and highest <= i.max), "int32")
        given = getattr(torch, name)
    return Levels(lowest, highest, given)
