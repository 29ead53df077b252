"""Reading tensors that belong to the caller, who may write to them at any time."""

import ctypes
import hashlib
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch

from compiler.program import private_writes
from compiler.program.overlap import Region
from compiler.program.private_serializing import is_fake

_DIGESTS: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, str]] = WeakKeyDictionary()
"""For each storage that has been marked, the digests of the tensors in it."""


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is nothing but its elements, laid out by strides."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return is_ordinary and tensor.layout == torch.strided and not tensor.is_nested


def has_no_data(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or is_fake(tensor)


def span_bytes(tensor: torch.Tensor) -> int:
    """From its first element to its last, with any gaps between."""
    return Region(None, 0, tensor.shape, tensor.stride(), tensor.element_size()).end


def copy_of_span(tensor: torch.Tensor) -> memoryview:
    """``span_bytes`` of a plain tensor. ``numpy()`` on the original would freeze its size."""
    if not tensor.numel():
        return memoryview(b"")
    span = tensor.detach().as_strided((span_bytes(tensor) // tensor.element_size(),), (1,))
    return span.to("cpu", copy=True).view(torch.uint8).numpy().data


def digest_of(tensor: torch.Tensor) -> str:
    """Changes whenever the elements do. On the CPU they are read; on a GPU, only after a write."""
    if not is_plain(tensor) or tensor.is_meta:
        return _digest_of_other(tensor)
    return _read_digest(tensor) if tensor.is_cpu else remembered_digest(tensor)


def remembered_digest(tensor: torch.Tensor) -> str:
    storage = tensor.untyped_storage()
    if storage not in _DIGESTS or not private_writes.is_marked(tensor):
        _DIGESTS[storage] = {}
    known = _DIGESTS[storage]
    key = tensor.storage_offset(), private_writes.version_of(tensor), _layout(tensor)
    if key not in known:
        known[key] = _read_digest(tensor)
        private_writes.mark(tensor)
    return known[key]


def _read_digest(tensor: torch.Tensor) -> str:
    digest = hashlib.sha256(repr(_layout(tensor)).encode())
    if tensor.is_cpu and tensor.numel():
        digest.update((ctypes.c_char * span_bytes(tensor)).from_address(tensor.data_ptr()))
    else:
        digest.update(copy_of_span(tensor))
    return digest.hexdigest()


def _layout(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def _digest_of_other(tensor: torch.Tensor) -> str:
    if has_no_data(tensor):
        return "no data"
    if flatten := getattr(tensor, "__tensor_flatten__", None):
        return "".join(digest_of(getattr(tensor, name)) for name in flatten()[0])
    if tensor.is_quantized:
        return digest_of(tensor.dequantize())
    is_strided = tensor.layout == torch.strided
    return digest_of((tensor if is_strided else tensor.to_dense()).as_subclass(torch.Tensor))
