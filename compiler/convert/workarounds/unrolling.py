"""Which layers TensorRT unrolls into slices, and a limit on how far that may grow a kernel.

An unrolled layer computes all that is fused before it once for each slice, so a chain of them grows
exponentially. Normalising the rows and columns of a 4 x 4 matrix five times makes 200 MB of code.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compiler.convert.shaping import squeeze, unsqueeze
from compiler.convert.tensor import MAX_RANK, Tensor
from compiler.device.dtypes import DYNAMIC

LONGEST_UNROLLED = 6
MOST_COPIES = 200
NORMS = ("normalization", "normalization_v2")
SUMMABLE = (torch.float32, torch.float16, torch.int32, torch.int64)


def unrolled_length(kind: str, args: Sequence[Any], settings: Mapping[str, Any]) -> int:
    """How many slices TensorRT cuts the layer's input into, or 0 if it leaves the layer whole."""
    x = args[0]
    if kind == "matrix_multiply":
        mask = 1 << inner_axis(args)
    elif kind == "softmax":
        mask = settings.get("axes", 0)
    elif kind == "reduce" or kind in NORMS:
        mask = args[2 if kind == "reduce" else 3]
    else:
        return 0
    lengths = [length for axis, length in enumerate(x.shape) if mask >> axis & 1]
    is_short = DYNAMIC not in lengths and math.prod(lengths) <= LONGEST_UNROLLED
    return math.prod(lengths) if is_short else 0


def inner_axis(args: Sequence[Any]) -> int:
    """The axis of its first operand that a matrix product with these arguments sums over."""
    return args[0].rank - (2 if args[1].name == "TRANSPOSE" else 1)


def growth(kind: str, length: int) -> int:
    """How often an unrolled layer reads its input. A softmax and a norm each reduce twice."""
    return (length + 1) ** (2 if kind == "softmax" or kind in NORMS else 1)


def bounded(x: Tensor, factor: int) -> Tensor:
    """``x``, computed by a kernel of its own if ``factor`` times its copies would be too many."""
    return x if x.hazards.copies * factor <= MOST_COPIES else cut(x)


def cut(x: Tensor) -> Tensor:
    """``x``, with nothing that reads it fused into the kernel that computes it."""
    if x.rank == MAX_RANK or 0 in x.shape:
        return x
    # A running sum of one term changes nothing, and TensorRT fuses nothing through it.
    net, terms = x.network, unsqueeze(x if x.dtype in SUMMABLE else x.to(torch.float32), -1)
    axis = net.constant(x.rank, torch.int32)
    sums = net.add("cumulative", terms, axis, net.trt.CumulativeOperation.SUM, False, False)
    y = squeeze(sums, [-1]).to(x.dtype)
    y.shape = x.shape
    return y
