"""Matrix products and attention."""

import math

import torch
from torch import Tensor

from compiler.device.layers import read_setting
from compiler.runtime.emulator.layer_step import (
    LayerStep,
    require,
    require_broadcastable,
    require_broadcastable_to,
    require_same_dtype,
)
from compiler.runtime.emulator.registry import emulates


@emulates("MATRIX_MULTIPLY", in_fp32=True)
def matrix_multiply(step: LayerStep) -> Tensor:
    first, second = step.layer.op0.name, step.layer.op1.name
    left, right = _as_matrix(step.operand(0), first, -2), _as_matrix(step.operand(1), second, -1)
    require_same_dtype(left, right)
    require_broadcastable(left.shape[:-2], right.shape[:-2])
    product = left @ right
    if first == "VECTOR":
        product = product.squeeze(-2)
    return product.squeeze(-1) if second == "VECTOR" else product


def _as_matrix(value: Tensor, operation: str, vector_axis: int) -> Tensor:
    if operation == "VECTOR":
        return value.unsqueeze(vector_axis)
    require(value.dim() >= 2, f"an operand of rank {value.dim()} is not a matrix")
    return value.mT if operation == "TRANSPOSE" else value


@emulates("EINSUM", in_fp32=True)
def einsum(step: LayerStep) -> Tensor:
    return torch.einsum(step.layer.equation, *step.operands())


@emulates("ATTENTION_INPUT", in_fp32=True)
def attention(step: LayerStep) -> Tensor:
    """The whole of an `IAttention`, which does not scale its scores."""
    query, key, value = (step.operand(index) for index in range(3))
    plain = query.dim() == key.dim() == 4 and all(extra is None for extra in step.inputs[4:])
    require(plain, "the emulator has no packed, ragged or quantized attention")
    heads, shared_heads = query.shape[1], key.shape[1]
    require(heads % shared_heads == 0, f"{shared_heads} key heads do not divide {heads} heads")
    key, value = (each.repeat_interleave(heads // shared_heads, 1) for each in (key, value))
    scores = _apply_mask(step, query @ key.mT)
    if step.layer.attention.norm_op.name == "SOFTMAX":
        scores = scores.softmax(-1)
    return scores @ value


def _apply_mask(step: LayerStep, scores: Tensor) -> Tensor:
    mask, causal = step.optional(3), _causal_kind(step)
    if causal != "NONE":
        require(mask is None, "attention cannot be both causal and masked")
        rows, columns = scores.shape[-2:]
        diagonal = columns - rows if causal == "LOWER_RIGHT" else 0
        mask = torch.ones(1, 1, rows, columns, dtype=torch.bool).tril(diagonal)
    if mask is None:
        return scores
    require_broadcastable_to(mask, scores.shape)
    return scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask


def _causal_kind(step: LayerStep) -> str:
    # Older releases have only the flag.
    settings = step.layer.attention
    kind = read_setting(settings, "causal_kind")
    return str(kind or ("UPPER_LEFT" if settings.causal else "NONE"))


@emulates("ATTENTION_OUTPUT")
def attention_output(step: LayerStep) -> Tensor:
    return step.operand()
