"""Our own op for the experts' products. It runs in any dtype, and needs no other package."""

import torch
from torch import Tensor
from torch.nn import functional

ALIGNMENT = 16
"""In bytes: what torch's own kernel asks of its operands' addresses and strides."""
MOST_GROUPS = 1023
"""That kernel refuses more."""


def _product(x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """Each run of rows times its own matrix. Rows past the last run give zeros."""
    if _has_kernel(x, matrices):
        product = functional.grouped_mm(x, matrices, offs=ends.int())
        return product.where(torch.arange(len(x), device=x.device)[:, None] < ends[-1], 0)
    result, start = _empty(x, matrices, ends).zero_(), 0
    for matrix, end in zip(matrices, ends.tolist(), strict=True):
        if not start <= end <= len(x):
            raise ValueError("the offsets of a grouped product must rise from 0, within its rows")
        if end > start:
            torch.mm(x[start:end], matrix, out=result[start:end])
        start = end
    return result


def _has_kernel(x: Tensor, matrices: Tensor) -> bool:
    """Whether torch has one kernel for it, which does not wait for the offsets as the loop does."""
    if not (x.is_cuda and x.dtype == torch.bfloat16 and x.numel() and matrices.numel()):
        return False
    if len(matrices) > MOST_GROUPS:
        return False
    is_dense = x.is_contiguous() and (matrices.is_contiguous() or matrices.mT.is_contiguous())
    lengths = (length * x.itemsize for length in matrices.shape[1:])
    is_aligned = not any(n % ALIGNMENT for n in (x.data_ptr(), matrices.data_ptr(), *lengths))
    return is_dense and is_aligned and torch.cuda.get_device_capability(x.device) >= (8, 0)


def _empty(x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], matrices.shape[2])


_LIBRARY = torch.library.Library("trtviz", "FRAGMENT")
_LIBRARY.define("grouped_mm(Tensor self, Tensor mat2, Tensor offsets) -> Tensor")
_LIBRARY.impl("grouped_mm", _product, "CompositeExplicitAutograd")
_LIBRARY.impl("grouped_mm", _empty, "Meta")

GROUPED_PRODUCT = torch.ops.trtviz.grouped_mm.default
