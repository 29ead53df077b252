"""Making a model's writes to its inputs and buffers, once its run has ended.

An update is either the tensor's whole new value, or a list of writes to parts of it. A write is a
list of steps, each an op and its arguments after the tensor: views, and then an in-place op.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from compiler.base.errors import CheckFailed, first_line

Update = torch.Tensor | Sequence[Sequence[Sequence[Any]]]


def write(name: str, tensor: torch.Tensor, update: Update) -> None:
    if isinstance(update, torch.Tensor):
        tensor.copy_(update)
        return
    try:
        for steps in update:
            part = tensor
            for op, *args in steps:
                part = op(part, *args)
    except (IndexError, RuntimeError) as error:
        raise CheckFailed(f"PyTorch could not write to {name}: {first_line(error)}") from error


def addresses_of(tensors: Iterable[torch.Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def apart_from(value: Any, addresses: set[int]) -> Any:
    """``value``, with a copy of each tensor in it that lies in memory at these addresses."""
    if isinstance(value, list):
        return [apart_from(item, addresses) for item in value]
    if isinstance(value, torch.Tensor) and value.untyped_storage().data_ptr() in addresses:
        return value.clone()
    return value
