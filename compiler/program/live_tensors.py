"""Reading tensors that belong to the caller, who may write to them at any time."""

import ctypes
import hashlib
from collections.abc import Hashable

import torch

from compiler.program.overlap import Region
from compiler.program.private_serializing import is_fake


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is nothing but its elements, laid out by strides."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return is_ordinary and tensor.layout == torch.strided and not tensor.is_nested


def has_no_data(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or is_fake(tensor)


def span_bytes(tensor: torch.Tensor) -> int:
    """From its first element to its last, with any gaps between."""
    return Region(None, 0, tensor.shape, tensor.stride(), tensor.element_size()).end


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """The ``span_bytes`` of a plain tensor that has elements, on its own device."""
    count = tensor.numel() if tensor.is_contiguous() else span_bytes(tensor) // tensor.itemsize
    return tensor.detach().as_strided((count,), (1,)).resolve_conj().resolve_neg().view(torch.uint8)


def copy_of_span(tensor: torch.Tensor) -> memoryview:
    """``span_bytes`` of a plain tensor. ``numpy()`` on the original would freeze its size."""
    if not tensor.numel():
        return memoryview(b"")
    return bytes_of(tensor).to("cpu", copy=True).numpy().data


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Those that hold its data: itself, or what a subclass wraps."""
    if flatten := getattr(tensor, "__tensor_flatten__", None):
        return [inner for name in flatten()[0] for inner in inner_tensors(getattr(tensor, name))]
    return [] if has_no_data(tensor) else [tensor]


def as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """The elements of one of ``inner_tensors``."""
    if is_plain(tensor):
        return tensor
    if tensor.is_quantized:
        return tensor.dequantize()
    is_strided = tensor.layout == torch.strided
    return (tensor if is_strided else tensor.to_dense()).as_subclass(torch.Tensor)


def digest_of(tensor: torch.Tensor) -> str:
    """Changes whenever the elements do. They are read each time, and copied if on a GPU."""
    digest = hashlib.sha256()
    for part in map(as_plain, inner_tensors(tensor)):
        digest.update(repr(layout_of(part)).encode())
        if part.is_cpu and part.numel():
            digest.update((ctypes.c_char * span_bytes(part)).from_address(part.data_ptr()))
        else:
            digest.update(copy_of_span(part))
    return digest.hexdigest()


def layout_of(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
