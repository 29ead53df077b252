"""Where the model writes only part of an input or a buffer, let the call write only that part.

Without this, the tensor's whole new value leaves the engine and is copied over the old. With it,
the output node lists the writes themselves, in the form that ``compiler.program.writes`` runs. The
whole new value is then computed only if the model goes on to read it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx, ops

from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of

aten = ops.aten
INDEXED = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.index_fill.int_Scalar: aten.index_fill_.int_Scalar,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
}
VIEWS: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
"""The view that each one writes through."""

Step = tuple[Any, ...]
Write = tuple[Step, ...]


def write_in_place(program: Program) -> None:
    updates: dict[str, Any] = dict(program.output.kwargs)
    for tensor in program.placeholders:
        if tensor.name in updates and (writes := _writes_to(tensor, updates[tensor.name])):
            updates[tensor.name] = writes
    if updates != program.output.kwargs:
        program.output.kwargs = updates
        program.sweep()


def _writes_to(tensor: fx.Node, value: fx.Node) -> list[Write]:
    return _writes(value, lambda start: start is tensor)


def _writes(value: Any, is_start: Callable[[fx.Node], bool]) -> list[Write]:
    """Those that turn the start into ``value``, in order. Empty if it is not made that way."""
    writes: list[Write] = []
    while not is_start(value):
        if not (last := writes_of(value)):
            return []
        writes[:0], value = last, value.args[0]
    return writes


def writes_of(node: fx.Node) -> list[Write]:
    """Those that turn the node's first argument into its result."""
    if node.kwargs:
        return []
    if node.target in INDEXED and not _has_mask(node):
        return [((INDEXED[node.target], *node.args[1:]),)]
    if node.target not in VIEWS:
        return []
    base, part, *where = arguments(node).values()
    view = VIEWS[node.target], *where
    inner = _writes(part, lambda start: _is_view(start, base, view))
    return [(view, *write) for write in inner or [((aten.copy_.default, part),)]]


def _is_view(node: fx.Node, base: fx.Node, view: Step) -> bool:
    """Whether ``node`` holds what that view of ``base`` does: it is one, or was just put there."""
    if node.target is view[0]:
        return tuple(arguments(node).values()) == (base, *view[1:])
    if VIEWS.get(base.target) is view[0]:
        return tuple(arguments(base).values())[1:] == (node, *view[1:])
    return False


def _has_mask(node: fx.Node) -> bool:
    """Writing by a mask makes PyTorch wait for the GPU."""
    indices = arguments(node).get("indices") or ()
    return any(index and fake_of(index).dtype in (torch.bool, torch.uint8) for index in indices)
