"""The private torch APIs that only the lowering passes use. Each has a test and a fallback."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

UNKNOWN_SIZE = 2
"""Stands in for a size that has no example: the least that is not a special case."""


def example_of(value: Any) -> Any:
    """A symbolic scalar's value for the example inputs, assuming nothing of it. Else ``value``."""
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    hint = getattr(value.node, "hint", None)
    return UNKNOWN_SIZE if hint is None else hint


def assumptions(mode: Any) -> int:
    """A count that grows whenever an op in this fake mode assumes something of a dynamic size."""
    shapes = mode.shape_env
    return len(shapes.guards) + len(getattr(shapes, "replacements", ())) + _asserts(shapes)


def _asserts(shapes: Any) -> int:
    return getattr(shapes, "num_deferred_runtime_asserts", 0)


def _has_kernel(op: Any, key: str, check: str, otherwise: bool) -> bool:
    try:
        return bool(getattr(torch._C, check)(op.name(), key))
    except (AttributeError, RuntimeError):
        return otherwise


def runs_on_cpu(op: Any) -> bool:
    return _has_kernel(op, "CPU", "_dispatch_has_computed_kernel_for_dispatch_key", True)


def is_autocast(op: Any, device: str) -> bool:
    """Whether ``torch.autocast`` has a rule of its own for the op."""
    key = "AutocastCPU" if device == "cpu" else "AutocastCUDA"
    return _has_kernel(op, key, "_dispatch_has_kernel_for_dispatch_key", False)


def torch_decompositions(op: Any) -> list[Callable[..., Any]]:
    """The ways in which torch can write an op in others: its own definition comes first."""
    try:
        import torch._refs  # registers more of them
        from torch._decomp import decomposition_table
    except ImportError:
        decomposition_table = {}
    found = (getattr(op, "decompose", None), decomposition_table.get(op))
    return [function for function in found if function]


@contextlib.contextmanager
def intercepting(handle: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    """Within this, ``handle(op, args, kwargs)`` runs in place of each op.

    If torch has moved what this needs it raises, and the caller leaves its node whole.
    """
    from torch._dispatch.python import enable_python_dispatcher
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return handle(op, args, kwargs or {})

    with enable_python_dispatcher(), Mode():
        yield
