"""Telling that a tensor has not been written, without reading it.

A tensor's version misses every write through ``.data``. But torch can mark a storage as
copy-on-write, and takes the mark off whenever anything asks for a pointer that it could write
through. With no other holder of the memory, neither step copies or moves it.
"""

import torch


def mark(tensor: torch.Tensor) -> None:
    """Mark the tensor's storage, unless something could write to it unseen."""
    if not tensor.untyped_storage().resizable():  # numpy has a view of it, or torch does not own it
        return
    try:
        torch._lazy_clone(tensor.detach())
    except (AttributeError, RuntimeError):  # shared or mapped memory takes no mark
        return


def is_marked(tensor: torch.Tensor) -> bool:
    is_copy_on_write = getattr(torch._C, "_is_cow_tensor", None)
    return bool(is_copy_on_write and is_copy_on_write(tensor))


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
