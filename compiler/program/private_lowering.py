"""The private torch APIs that only the lowering passes use. Each has a test and a fallback."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

COMPOSITE = "CompositeImplicitAutograd"


def has_assumptions(mode: Any) -> bool:
    """Whether an op in this fake mode has assumed anything of a dynamic size."""
    shapes = mode.shape_env
    records = ("guards", "replacements", "deferred_runtime_asserts")
    return any(getattr(shapes, name, True) for name in records)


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
        from torch._decomp import decomposition_table
    except ImportError:
        decomposition_table = {}
    is_composite = _has_kernel(op, COMPOSITE, "_dispatch_has_kernel_for_dispatch_key", False)
    is_composite |= any(key.name == COMPOSITE for key in getattr(op, "py_kernels", ()))
    own = [op.decompose] if is_composite and hasattr(op, "decompose") else []
    return [*own, decomposition_table[op]] if op in decomposition_table else own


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
