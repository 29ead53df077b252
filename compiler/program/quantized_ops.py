"""The two ops into which lowering turns every library's way of quantizing.

A level is an integer or an fp8 number, and stands for ``(level - zero_point) * scale``. The scale
and the zero point are fp32, and have rank 0 or serve blocks, as in ``blocks.py``. ``product`` is
the kind of product that can work on the levels themselves, or empty. It changes no value.
"""

import torch
from torch import Tensor

from compiler.program.blocks import spread

FP8 = torch.float8_e4m3fn
FP8_MAX = torch.finfo(FP8).max
MATRIX, CONVOLUTION = "matrix", "convolution"

_LIBRARY = torch.library.Library("trtviz", "FRAGMENT")
_GRID = "Tensor? scale, Tensor? zero_point"
_RESULT = "ScalarType dtype, *, str product=''"


def quantize(
    x: Tensor,
    scale: Tensor | None,
    zero_point: Tensor | None,
    lowest: float,
    highest: float,
    dtype: torch.dtype,
    *,
    product: str = "",
) -> Tensor:
    # torch's own quantizers multiply by the inverse, which can round otherwise than dividing.
    levels = x.float() if scale is None else x.float() * spread(1 / scale, x.shape)
    if not dtype.is_floating_point:
        levels = levels.round()
    if zero_point is not None:
        levels = levels + spread(zero_point, x.shape)
    return levels.clamp(lowest, highest).to(dtype)


def dequantize(
    levels: Tensor,
    scale: Tensor | None,
    zero_point: Tensor | None,
    dtype: torch.dtype,
    *,
    product: str = "",
) -> Tensor:
    values = levels.float()
    if zero_point is not None:
        values = values - spread(zero_point, levels.shape)
    if scale is not None:
        values = values * spread(scale, levels.shape)
    return values.to(dtype)


_LIBRARY.define(f"quantize(Tensor x, {_GRID}, Scalar lowest, Scalar highest, {_RESULT}) -> Tensor")
_LIBRARY.define(f"dequantize(Tensor levels, {_GRID}, {_RESULT}) -> Tensor")
_LIBRARY.impl("quantize", quantize, "CompositeImplicitAutograd")
_LIBRARY.impl("dequantize", dequantize, "CompositeImplicitAutograd")

QUANTIZE = torch.ops.trtviz.quantize.default
DEQUANTIZE = torch.ops.trtviz.dequantize.default
