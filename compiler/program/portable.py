"""Ops whose kernels take other dtypes on a GPU than on the CPU, in forms that run on both."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, ops


def _histc(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The CPU's kernel takes no integers, and the GPU's no halves."""
    if x.is_cpu and not x.is_floating_point():
        return torch.histc(x.double(), *args, **kwargs).to(x.dtype)
    if not x.is_cpu and x.dtype in (torch.float16, torch.bfloat16):
        return torch.histc(x.float(), *args, **kwargs).to(x.dtype)
    return torch.histc(x, *args, **kwargs)


PORTABLE: dict[Any, Callable[..., Any]] = {ops.aten.histc.default: _histc}
