"""Keeps TensorRT from mixing up two views of one tensor, which gives wrong numbers and no error.

In a kernel that reduces, TensorRT-RTX 1.6 takes two reads of a tensor for one if their offsets are
equal. It overlooks a slice's step, and the broadcast of a slice or of a reshape that moves axes of
size 1. So ``(x - x[:, :1]).sum(2)`` gives zeros, as does ``(column - column.T).sum(1)``. TensorRT
also makes such slices itself, when it unrolls a short sum, softmax, norm or matrix product.

Whatever a kernel reads through a gather is right. So each such value is isolated by a gather that
changes nothing, and that TensorRT fuses with its neighbours. A view that is only at risk when it is
broadcast is marked as confusable, and isolated then. A slice with a step is a gather from the
start: see ``shaping.window``.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from compiler.convert.shaping import arange, expand, gather, size
from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.unrolling import NORMS, bounded, growth, unrolled_length
from compiler.device.dtypes import DYNAMIC
from compiler.graph.values import FixedShape

RESHAPES = ("shuffle", "squeeze", "unsqueeze")
BROADCASTING = ("elementwise", "select", "parametric_relu", *NORMS)
KERNELS = ("matrix_multiply", "convolution_nd", "deconvolution_nd", "reduce", "cumulative", "shape")
"""Unless it is unrolled, what reads one of these does not reach through it to its input."""


def guard_inputs(kind: str, args: Sequence[Any], settings: Mapping[str, Any]) -> Sequence[Any]:
    """A layer's arguments, with each confusable one isolated that the layer would broadcast."""
    if length := unrolled_length(kind, args, settings):
        args = [bounded(x, growth(kind, length)) if isinstance(x, Tensor) else x for x in args]
    tensors = tensors_in(args)
    at_risk = [x for x in tensors if x.hazards.is_confusable and _broadcasts(kind, x, tensors)]
    return [isolated(x) if x in at_risk else x for x in args] if at_risk else args


def guard_output(kind: str, args: Sequence[Any], settings: Mapping[str, Any], y: Tensor) -> Tensor:
    """A layer's result: isolated if that is needed whatever reads it, or else marked."""
    x, sources, length = args[0], tensors_in(args), unrolled_length(kind, args, settings)
    if length or kind not in KERNELS:
        copies = max((source.hazards.copies for source in sources), default=1)
        y.hazards.copies = copies * growth(kind, length)
    if kind == "reduce":
        y.hazards.is_confusable = bool(length)
        kept = tuple(1 if args[2] >> axis & 1 else n for axis, n in enumerate(x.shape))
        y.hazards.former_shapes = frozenset([kept])
    elif length:
        return isolated(y)
    elif kind in RESHAPES:
        former = x.hazards.former_shapes | {x.shape} if 1 in x.shape else x.hazards.former_shapes
        moves_ones = any(_moves_ones(shape, y.shape) for shape in former)
        y.hazards.former_shapes = former
        y.hazards.is_confusable = x.hazards.is_confusable or moves_ones
    elif kind not in (*KERNELS, "gather"):
        inherits = any(source.hazards.is_confusable for source in sources)
        y.hazards.is_confusable = inherits or (kind == "slice" and _is_stretched(y, x))
        # TensorRT moves reshapes past elementwise layers, and then merges them.
        shapes = (shape for source in sources for shape in source.hazards.former_shapes)
        y.hazards.former_shapes = frozenset(shapes)
    return y


def tensors_in(args: Sequence[Any]) -> list[Tensor]:
    return [x for x in (args[0] if isinstance(args[0], list) else args) if isinstance(x, Tensor)]


def _broadcasts(kind: str, x: Tensor, operands: Sequence[Tensor]) -> bool:
    if kind == "matrix_multiply":  # with a vector, it becomes a product and a sum
        has_vector = any(1 in operand.shape[-2:] for operand in operands)
        return has_vector and not any(operand.weight for operand in operands)
    return kind in BROADCASTING and any(_is_stretched(x, other) for other in operands)


def _is_stretched(x: Tensor, other: Tensor) -> bool:
    return any(ours == 1 != theirs for ours, theirs in zip(x.shape, other.shape))


def _moves_ones(before: FixedShape, after: FixedShape) -> bool:
    """Whether a reshape only moves or drops axes of size 1. One that adds axes is safe."""
    rest_before, rest_after = ([n for n in shape if n != 1] for shape in (before, after))
    is_same_rest = bool(rest_after) and rest_before == rest_after
    return is_same_rest and 1 in after and before != after and len(after) <= len(before)


def isolated(x: Tensor) -> Tensor:
    """``x``, read through a gather that changes nothing."""
    net, shape = x.network, x.shape
    if 0 in shape:
        return x
    x = bounded(x, 2)
    if fixed := [length for length in shape if length > 1]:
        y = gather(x, shape.index(min(fixed)), arange(net, min(fixed)))
    elif DYNAMIC in shape:
        y = gather(x, shape.index(DYNAMIC), arange(net, size(x, shape.index(DYNAMIC))))
    else:  # TensorRT would drop a gather along an axis of one element
        y = gather(expand(x, [2, *shape[1:]]), 0, arange(net, 1))
    y.shape = shape
    y.hazards.copies = 2 * x.hazards.copies  # the kernel shares no work across the gather
    return y
