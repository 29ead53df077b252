"""What this process has registered beyond trtviz's own converters and passes, and torch's ops."""

import secrets
from collections.abc import Container

from compiler.convert.registry import registrations
from compiler.graph.snapshot import Snapshot
from compiler.lowering.pipeline import PASSES

BUILT_IN_NAMESPACES = {
    "aten",
    "prims",
    "quantized_decomposed",
    "higher_order",
    "operator",
    "torch",
    "math",
    "builtins",
    "trtviz",
}
_THIS_PROCESS = secrets.token_hex(8)


def is_extended_here(snapshot: Snapshot) -> bool:
    """Whether a fresh process would compile the model differently, or not at all."""
    functions = [function for _, function in registrations()] + [step.function for step in PASSES]
    return any(map(_is_foreign, functions)) or _has_custom_op(snapshot)


def unstamped_converters(stamped_files: Container[str]) -> list[tuple[str, int]]:
    """For cache keys: a mark that no other process has, for each converter of unknown source."""
    return [
        (_THIS_PROCESS, order)
        for order, function in registrations()
        if _is_foreign(function) and _file_of(function) not in stamped_files
    ]


def _is_foreign(function: object) -> bool:
    inner = getattr(function, "func", function)  # a functools.partial
    # Not by its __module__, which functools.wraps copies from the converter that it wraps.
    return not getattr(inner, "__globals__", {}).get("__name__", "").startswith("compiler.")


def _file_of(function: object) -> str:
    return getattr(getattr(function, "__code__", None), "co_filename", "")


def _has_custom_op(snapshot: Snapshot) -> bool:
    return any(
        node.op.partition(".")[0] not in BUILT_IN_NAMESPACES
        or any(map(_has_custom_op, node.bodies))
        for node in snapshot.ops
    )
