"""Keeping the caller's modes, such as autocast, from the model. They would change its dtypes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.overrides import has_torch_function_unary

from compiler.graph.snapshot import Named, Node, Snapshot, leaves

AUTOCAST_DEVICES = ("cpu", "cuda")


def is_plain(default_dtype: torch.dtype) -> bool:
    """Whether ``plain_modes`` would change nothing. This is far quicker than entering it."""
    return not (
        torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.get_default_dtype() != default_dtype
        or has_torch_function_unary(None)  # true under any function mode, as a default device is
    )


@contextmanager
def plain_modes(default_dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """No autocast, the CPU as the default device, and this default dtype."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        if has_torch_function_unary(None):
            stack.enter_context(torch.device("cpu"))
        if torch.get_default_dtype() != default_dtype:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(default_dtype)
        yield


@contextmanager
def compiling_modes(default_dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """Also with grad on, as a new process has it, and making tensors that any mode can write."""
    with plain_modes(default_dtype), torch.inference_mode(False), torch.enable_grad():
        yield


def default_dtype_of(graph: Snapshot) -> torch.dtype:
    """The default dtype at export. It shows where an op makes floats from none, unasked."""
    return getattr(torch, next(_defaulted(graph), "float32"))


def _defaulted(graph: Snapshot) -> Iterator[str]:
    for node in graph.ops:
        for body in node.bodies:
            yield from _defaulted(body)
        gives_floats = node.value.kind == "tensor" and _is_float(node.value.dtype)
        if gives_floats and node.op.startswith("aten.") and not _is_told_dtype(graph, node):
            yield node.value.dtype


def _is_told_dtype(graph: Snapshot, node: Node) -> bool:
    operands = (graph[name].value for name in node.inputs)
    if any(v.kind == "tensor" and (_is_float(v.dtype) or "complex" in v.dtype) for v in operands):
        return True
    arguments = leaves((*node.args, *(value for _, value in node.kwargs)))
    return any(isinstance(leaf, Named) and leaf.kind == "dtype" for leaf in arguments)


def _is_float(dtype: str) -> bool:
    return "float" in dtype
