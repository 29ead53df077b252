"""Views as pure functions: taking one again from a new base, and putting its new value back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.base.errors import InputError
from compiler.lowering.passes.remove_mutation.aliases import call_of
from compiler.lowering.rewriting.building import arange, permute, reshape, tensor_fake
from compiler.program.ops import DROPOUTS, arguments, base_name, op_name
from compiler.program.private import same_size
from compiler.program.program import Program, fake_of

aten = ops.aten
_IDENTITIES = (
    "alias detach lift_fresh contiguous to type_as positive resolve_conj resolve_neg conj_physical"
)
IDENTITIES = frozenset([*DROPOUTS, *_IDENTITIES.split()])
"""Ops that change nothing at all, where they give a view."""
RESHAPES = (
    "view view_as _unsafe_view reshape reshape_as _reshape_alias flatten unflatten ravel squeeze "
    "unsqueeze atleast_1d atleast_2d atleast_3d"
)
EXPANSIONS = "expand expand_as broadcast_to broadcast_tensors"
SPLITS = "split split_with_sizes chunk unsafe_split unsafe_split_with_sizes unsafe_chunk"
OWN_INVERSES = "transpose swapaxes swapdims t numpy_T mT mH matrix_H adjoint conj _conj _neg_view"


class View(NamedTuple):
    """One step from a tensor to a view of it."""

    node: fx.Node
    source: fx.Node

    @property
    def call(self) -> fx.Node:
        return call_of(self.node)[0]

    def taken_from(self, program: Program, base: fx.Node) -> fx.Node:
        call, index = call_of(self.node)
        given = call.args, call.kwargs
        args, kwargs = fx.map_arg(given, lambda node: base if node is self.source else node)
        op: Any = call.target
        same = fake_of(base).dtype == fake_of(self.source).dtype
        made = program.add(op, args, kwargs, fake_of(call) if same else _as_int64(program, call))
        return made if index is None else program.item(made, index)

    def on_fake(self, program: Program, base: torch.Tensor) -> Any:
        call, index = call_of(self.node)
        given = call.args, call.kwargs
        args, kwargs = fx.map_arg(given, lambda x: base if x is self.source else fake_of(x))
        with program.fakes.mode:
            result = call.target(*args, **kwargs)  # type: ignore[operator]
        return result if index is None else result[index]


Inverse = Callable[[Program, View, fx.Node, fx.Node], fx.Node]
"""From the old base and the view's new value, the new base."""


def inverse_of(view: View) -> Inverse | None:
    """None for a view that only ``scatter_through`` can undo."""
    name = base_name(view.call.target)
    if view.call.target is aten.view.dtype:
        return _reinterpreted
    if view.call.target is aten.narrow.default:
        start = fake_of(arguments(view.call)["start"])
        return _narrowed if same_size(torch.sym_max(start, 0), start) else None
    if name in EXPANSIONS.split():  # otherwise several elements are one in memory
        sizes = (math.prod(fake_of(node).shape) for node in view)
        return _reshaped if same_size(*sizes) else None
    return INVERSES.get(name)


def scatter_through(
    program: Program, views: Sequence[View], base: fx.Node, value: fx.Node
) -> fx.Node:
    """Undo any chain of views, by taking them of a tensor that holds each element's position."""
    shape = fake_of(base).shape
    positions = reshape(program, arange(program, math.prod(shape)), shape)
    for view in views:
        if fake_of(view.node).dtype != fake_of(base).dtype:
            raise InputError(
                f"The model writes through {view.node.name}, which reinterprets a view made by "
                f"{op_name(views[0].call.target)}. Clone that view before writing to it."
            )
        positions = view.taken_from(program, positions)
    flat, indices, values = (
        reshape(program, node, [math.prod(fake_of(node).shape)])
        for node in (base, positions, value)
    )
    written = program.add(aten.index_put.default, (flat, [indices], values), {}, fake_of(flat))
    return reshape(program, written, shape)


def _as_int64(program: Program, call: fx.Node) -> Any:
    def retyped(fake: Any) -> Any:
        return tensor_fake(program, torch.int64, fake.shape)

    return fx.node.map_aggregate(fake_of(call), retyped)


def _like_base(program: Program, op: Any, base: fx.Node, *args: Any) -> fx.Node:
    return program.add(op, args, {}, fake_of(base))


def _scattered(op: Any) -> Inverse:
    """For a view whose scatter takes the same arguments."""

    def inverse(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
        _, *where = arguments(view.call).values()
        return _like_base(program, op, base, base, value, *where)

    return inverse


def _narrowed(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    _, axis, start, length = map(fake_of, arguments(view.call).values())
    return _like_base(
        program, aten.slice_scatter.default, base, base, value, axis, start, start + length
    )


def _unbound(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    where = arguments(view.call)["dim"], call_of(view.node)[1]
    return _like_base(program, aten.select_scatter.default, base, base, value, *where)


def _split(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    axis, earlier = arguments(view.call)["dim"], fake_of(view.call)[: call_of(view.node)[1]]
    start = sum(part.shape[axis] for part in earlier)
    where = axis, start, start + fake_of(value).shape[axis]
    return _like_base(program, aten.slice_scatter.default, base, base, value, *where)


def _reshaped(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    return reshape(program, value, fake_of(base).shape)


def _permuted(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    order = [axis % fake_of(base).dim() for axis in arguments(view.call)["dims"]]
    return permute(program, value, [order.index(axis) for axis in range(len(order))])


def _moved(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    _, source, destination = arguments(view.call).values()
    return _like_base(program, view.call.target, base, value, destination, source)


def _again(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    _, *rest = arguments(view.call).values()
    return _like_base(program, view.call.target, base, value, *rest)


def _reinterpreted(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    return _like_base(program, aten.view.dtype, base, value, fake_of(base).dtype)


def _by(op: Any) -> Inverse:
    return lambda program, view, base, value: _like_base(program, op, base, value)


def _complex_part(program: Program, view: View, base: fx.Node, value: fx.Node) -> fx.Node:
    if not fake_of(base).is_complex():
        return value
    is_real = view.call.target is aten.real.default
    other = program.add((aten.imag if is_real else aten.real).default, (base,), {}, fake_of(value))
    parts = (value, other) if is_real else (other, value)
    return _like_base(program, aten.complex.default, base, *parts)


INVERSES: dict[str, Inverse] = {
    **dict.fromkeys(RESHAPES.split(), _reshaped),
    **dict.fromkeys(SPLITS.split(), _split),
    **dict.fromkeys(OWN_INVERSES.split(), _again),
    **dict.fromkeys(["movedim", "moveaxis"], _moved),
    **dict.fromkeys(["real", "imag"], _complex_part),
    "slice": _scattered(aten.slice_scatter.default),
    "select": _scattered(aten.select_scatter.default),
    "diagonal": _scattered(aten.diagonal_scatter.default),
    "unbind": _unbound,
    "permute": _permuted,
    "view_as_real": _by(aten.view_as_complex.default),
    "view_as_complex": _by(aten.view_as_real.default),
}
