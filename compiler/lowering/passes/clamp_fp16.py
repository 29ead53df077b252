"""Bring the bounds of a clamp in fp16 within ±65504, beyond which PyTorch refuses them."""

import math
from typing import Any

import torch

from compiler.program.ops import arguments, set_argument
from compiler.program.program import Program, fake_of, is_op

CLAMPS = ("aten.clamp", "aten.clip", "aten.clamp_min", "aten.clamp_max", "aten.hardtanh")
BOUNDS = ("min", "max", "min_val", "max_val")
LARGEST = torch.finfo(torch.float16).max


def clamp_fp16(program: Program) -> None:
    for node in program.ops:
        if getattr(fake_of(node), "dtype", None) == torch.float16 and is_op(node, *CLAMPS):
            for name, bound in arguments(node).items():
                if name in BOUNDS and _overflows(bound):
                    set_argument(node, name, math.copysign(LARGEST, bound))


def _overflows(bound: Any) -> bool:
    """An infinite bound does not: it is exact in fp16, and lets infinite values through."""
    return isinstance(bound, int | float) and LARGEST < abs(bound) < math.inf
