"""Full fp32 in PyTorch's own products, whatever shortcuts the caller has allowed it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """torch has older and newer switches, and refuses to read the older while they disagree."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    ops = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    newer = [op.fp32_precision for op in ops]
    of_products = _older(torch.get_float32_matmul_precision, "highest")
    of_cudnn = _older(lambda: cudnn.allow_tf32, True)
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for op in ops:
            op.fp32_precision = "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(of_products)
        cudnn.allow_tf32 = of_cudnn
        for op, precision in zip(ops, newer):
            op.fp32_precision = "none"  # which follows the switch for all ops, if that is enough
            if op.fp32_precision != precision:
                op.fp32_precision = precision


def _older(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:
        return default
