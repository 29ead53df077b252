"""Small graph fragments that several passes build. None needs the fake mode, which is slow."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.values import Value
from compiler.program.fakes import dtype_name, size_of
from compiler.program.private import same_size
from compiler.program.program import Program, fake_of

aten = ops.aten


def tensor_fake(program: Program, dtype: torch.dtype, shape: Sequence[Any]) -> Any:
    return program.fakes.fake(Value("tensor", dtype_name(dtype), tuple(map(size_of, shape))))


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


def cast(program: Program, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    if fake_of(x).dtype == dtype:
        return x
    fake = tensor_fake(program, dtype, fake_of(x).shape)
    return program.add(aten._to_copy.default, (x,), {"dtype": dtype}, fake)


def reshape(program: Program, x: fx.Node, shape: Sequence[Any]) -> fx.Node:
    return _resized(program, aten.reshape.default, x, shape)


def expand(program: Program, x: fx.Node, shape: Sequence[Any]) -> fx.Node:
    """Broadcast as an assignment does, which also drops leading axes of size 1."""
    if (extra := fake_of(x).dim() - len(shape)) > 0:
        x = reshape(program, x, fake_of(x).shape[extra:])
    return _resized(program, aten.expand.default, x, shape)


def _resized(program: Program, op: Any, x: fx.Node, shape: Sequence[Any]) -> fx.Node:
    if same_shape(fake_of(x).shape, shape):
        return x
    return program.add(op, (x, list(shape)), {}, tensor_fake(program, fake_of(x).dtype, shape))


def permute(program: Program, x: fx.Node, order: Sequence[int]) -> fx.Node:
    if list(order) == sorted(order):
        return x
    fake = tensor_fake(program, fake_of(x).dtype, [fake_of(x).shape[axis] for axis in order])
    return program.add(aten.permute.default, (x, list(order)), {}, fake)


def clone(program: Program, x: fx.Node, **options: Any) -> fx.Node:
    fake = tensor_fake(program, fake_of(x).dtype, fake_of(x).shape)
    return program.add(aten.clone.default, (x,), options, fake)


def arange(program: Program, size: Any) -> fx.Node:
    return program.add(aten.arange.default, (size,), {}, tensor_fake(program, torch.int64, [size]))
