"""Keeps TensorRT from mixing up two slices of one tensor, which gives wrong numbers and no error.

In a kernel that reduces, TensorRT-RTX 1.6 tells the reads of a tensor apart by their offsets alone.
It overlooks a slice's step, and that a slice is broadcast: ``(x - x[:, :1]).sum(2)`` gives zeros.
It also makes such slices itself, when it unrolls a short sum, softmax, norm or matrix product.

Whatever a kernel reads through a gather is right. So each such value passes through a gather that
changes nothing, and that TensorRT fuses with its neighbours.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from compiler.convert.shaping import arange, expand, gather, size
from compiler.convert.tensor import DYNAMIC, Tensor

LONGEST_UNROLLED = 6
NORMS = ("normalization", "normalization_v2")
BROADCASTING = ("elementwise", "select", "parametric_relu", *NORMS)
OPAQUE = ("gather", "matrix_multiply", "convolution_nd", "deconvolution_nd", "shape")
"""What reads the result of one of these does not reach through it to the layer's input."""


def guard_inputs(kind: str, args: Sequence[Any]) -> Sequence[Any]:
    """A layer's arguments, with each sliver isolated that the layer would broadcast."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    at_risk = [x for x in tensors if x.is_sliver and _broadcasts(kind, x, tensors)]
    return [_isolated(x) if x in at_risk else x for x in args] if at_risk else args


def guard_output(kind: str, args: Sequence[Any], settings: Mapping[str, Any], y: Tensor) -> Tensor:
    """A layer's result, isolated if that is needed whatever reads it, or else marked."""
    if kind == "reduce":
        y.is_sliver = _is_unrolled(kind, args, settings)
    elif _is_strided(kind, args, settings) or _is_unrolled(kind, args, settings):
        return _isolated(y)
    elif kind not in OPAQUE:
        sources = args[0] if kind == "concatenation" else args
        y.is_sliver = any(isinstance(x, Tensor) and x.is_sliver for x in sources) or (
            kind == "slice" and _is_stretched(y, args[0])
        )
    return y


def _broadcasts(kind: str, x: Tensor, operands: Sequence[Tensor]) -> bool:
    if kind == "matrix_multiply":  # with a vector, it becomes a product and a sum
        return any(1 in operand.shape[-2:] for operand in operands)
    return kind in BROADCASTING and any(_is_stretched(x, other) for other in operands)


def _is_stretched(x: Tensor, other: Tensor) -> bool:
    return any(ours == 1 != theirs for ours, theirs in zip(x.shape, other.shape))


def _is_strided(kind: str, args: Sequence[Any], settings: Mapping[str, Any]) -> bool:
    if kind != "slice":
        return False
    return 3 in (settings.get("inputs") or ()) or any(step not in (0, 1) for step in args[3])


def _is_unrolled(kind: str, args: Sequence[Any], settings: Mapping[str, Any]) -> bool:
    if kind == "matrix_multiply":
        axes = 1 << args[0].rank - (2 if args[1].name == "TRANSPOSE" else 1)
    elif kind == "softmax":
        axes = settings.get("axes", 0)
    elif kind == "reduce" or kind in NORMS:
        axes = args[2 if kind == "reduce" else 3]
    else:
        return False
    lengths = [length for axis, length in enumerate(args[0].shape) if axes >> axis & 1]
    return DYNAMIC not in lengths and 0 < math.prod(lengths) <= LONGEST_UNROLLED


def _isolated(x: Tensor) -> Tensor:
    net, shape = x.network, x.shape
    if 0 in shape:
        return x
    if fixed := [length for length in shape if length > 1]:
        y = gather(x, shape.index(min(fixed)), arange(net, min(fixed)))
    elif DYNAMIC in shape:
        y = gather(x, shape.index(DYNAMIC), arange(net, size(x, shape.index(DYNAMIC))))
    else:  # TensorRT would drop a gather along an axis of one element
        y = gather(expand(x, [2, *shape[1:]]), 0, arange(net, 1))
    y.shape = shape
    return y
