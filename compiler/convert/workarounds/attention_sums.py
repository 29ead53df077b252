"""Keeps attention in fp16 from summing in fp16 once it is fused. torch sums in fp32.

The error of such a sum grows with its length, and it can overflow. TensorRT-RTX 1.6 sums the
scores in fp32 if the softmax is in fp32, and the values if their product is between casts.
Attention stays fused, and both products still multiply in fp16. The second cure must never come
without the first, or TensorRT crashes on an H200.
"""

from collections.abc import Sequence
from typing import Any

import torch

from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.view_guard import RESHAPES, tensors_in

HALF = torch.float16
"""No GPU sums in bf16, so that needs no cure."""
KEEPING = (*RESHAPES, "cast", "identity", "select")


def keeps_shares(kind: str, args: Sequence[Any]) -> bool:
    """Whether a layer passes on the result of a softmax in fp32."""
    return kind in KEEPING and any(x.hazards.holds_shares for x in tensors_in(args))


def needs_fp32(kind: str, args: Sequence[Any]) -> bool:
    if kind not in ("softmax", "matrix_multiply") or args[0].dtype != HALF:
        return False
    # The kernel for one query sums in fp32 anyway, and casts would break it up.
    return kind == "softmax" or (args[0].hazards.holds_shares and args[0].shape[-2] != 1)


def in_fp32(args: Sequence[Any]) -> list[Any]:
    """Even a constant gets a layer for its cast, since TensorRT looks for that."""

    def cast(x: Tensor) -> Tensor:
        return x.network.add("cast", x, x.network.trt_dtype(torch.float32))

    return [cast(x) if isinstance(x, Tensor) else x for x in args]
