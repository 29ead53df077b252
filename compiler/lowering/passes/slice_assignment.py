"""Turn an assignment to a slice or a row into slices and a concatenation.

Removing mutation has left it as a scatter, which it stays if it has a step or a dynamic bound.
"""

from typing import Any

from torch import fx, ops

from compiler.lowering.rewriting.building import cast, clone, tensor_fake
from compiler.program.fakes import size_of
from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of

aten = ops.aten
TO_THE_END = 2**63 - 1
"""How export writes an open end."""


def slice_assignment(program: Program) -> None:
    program.rewrite(_slice, aten.slice_scatter.default)
    program.rewrite(_row, aten.select_scatter.default)


def _slice(program: Program, node: fx.Node) -> fx.Node | None:
    base, value, axis, start, end, step = arguments(node).values()
    if start in (None, 0) and end in (None, TO_THE_END) and step == 1:
        return clone(program, cast(program, value, fake_of(base).dtype))
    length = size_of(fake_of(base).shape[axis])
    if isinstance(length, str) or any(isinstance(bound, fx.Node) for bound in (start, end, step)):
        return None
    span = range(length)[start:end:step]
    if not span:
        return clone(program, base)
    is_dense = step == 1 or len(span) == 1
    return _spliced(program, base, value, axis, span[0], span[-1] + 1) if is_dense else None


def _row(program: Program, node: fx.Node) -> fx.Node | None:
    base, value, axis, index = arguments(node).values()
    length = size_of(fake_of(base).shape[axis])
    if isinstance(length, str) or isinstance(index, fx.Node):
        return None
    fake = _with_length(program, base, axis, 1)
    row = program.add(
        aten.unsqueeze.default, (cast(program, value, fake.dtype), axis % fake.dim()), {}, fake
    )
    return _spliced(program, base, row, axis, index % length, index % length + 1)


def _spliced(
    program: Program, base: fx.Node, value: fx.Node, axis: int, start: int, end: int
) -> fx.Node:
    def kept(first: int, last: int) -> list[fx.Node]:
        if first == last:
            return []
        fake = _with_length(program, base, axis, last - first)
        return [program.add(aten.slice.Tensor, (base, axis, first, last), {}, fake)]

    whole = fake_of(base)
    value = cast(program, value, whole.dtype)
    parts = [*kept(0, start), value, *kept(end, int(whole.shape[axis]))]
    if len(parts) == 1:
        return clone(program, value)
    return program.add(aten.cat.default, (parts, axis), {}, whole)


def _with_length(program: Program, base: fx.Node, axis: int, length: int) -> Any:
    shape = list(fake_of(base).shape)
    shape[axis] = length
    return tensor_fake(program, fake_of(base).dtype, shape)
