"""Tensors made from sizes and numbers. Their dtype is the result's, however it was asked for."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.network import BYTES, Network, dtype_of
from compiler.convert.numerics import floats, is_number, maximum, where
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import expand, sizes, unsqueeze
from compiler.convert.tensor import Operand, Size, Tensor

aten = ops.aten


@converter(aten.full.default)
def full(net: Network, shape: Sequence[Size], value: Operand, *, dtype: Any = None) -> Tensor:
    element = net.tensor(value, net.dtype)
    return expand(element.to(torch.int32) if net.dtype in BYTES else element, shape)


@converter(aten.full_like, aten.fill.Scalar, aten.fill.Tensor)
def full_like(net: Network, x: Tensor, value: Operand, *, dtype: Any = None) -> Tensor:
    return full(net, sizes(x), value)


@converter(aten.new_full)
def new_full(net: Network, x: Tensor, shape: list[Size], value: Operand, *, dtype: Any) -> Tensor:
    return full(net, shape, value)


@converter(aten.scalar_tensor)
def scalar_tensor(net: Network, value: Operand, *, dtype: Any) -> Tensor:
    return net.tensor(value, net.dtype)


def _of_shape(value: int, net: Network, shape: list[Size], *strides: Any, dtype: Any) -> Tensor:
    return full(net, shape, value)


def _like(value: int, net: Network, x: Tensor, *, dtype: Any = None) -> Tensor:
    return full(net, sizes(x), value)


def _new(
    value: int, net: Network, x: Tensor, shape: list[Size], *strides: Any, dtype: Any
) -> Tensor:
    return full(net, shape, value)


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    converter(f"aten.{_name}")(partial(_of_shape, _value))
    converter(f"aten.{_name}_like")(partial(_like, _value))
    converter(f"aten.new_{_name}")(partial(_new, _value))
converter(aten.empty_strided, aten.empty_permuted)(partial(_of_shape, 0))
converter(aten.new_empty_strided)(partial(_new, 0))
converter(aten.zero)(partial(_like, 0))


@converter(aten.arange.default)
def arange(net: Network, end: Operand, *, dtype: Any) -> Tensor:
    return arange_from(net, 0, end)


@converter(aten.arange.start, aten.arange.start_step)
def arange_from(
    net: Network, start: Operand, end: Operand, step: Operand = 1, *, dtype: Any = None
) -> Tensor:
    given: Any = (start, end, step)
    if not any(isinstance(x, Tensor) for x in given):
        return net.constant(torch.arange(*given, dtype=net.dtype))
    count = net.result.shape[0]
    steps = shaping.arange(net, count if isinstance(count, int) else _count(net, *given))
    scaled = steps if is_number(step, 1) else steps * step
    return scaled if is_number(start, 0) else scaled + start


def _count(net: Network, start: Operand, end: Operand, step: Operand) -> Size:
    if any(dtype_of(x).is_floating_point for x in (start, end, step)):
        return _fractional_count(net, start, end, step)
    if isinstance(end, Tensor) and is_number(start, 0) and is_number(step, 1):
        return end
    return maximum(-((start - net.tensor(end, torch.int64)) // step), 0)


def _fractional_count(net: Network, *given: Operand) -> Size:
    """In whole multiples of a power of two, since fp32 could round the count off by one."""
    for scale in (2**power for power in range(11)):
        if all(_is_whole(x, scale) for x in given):
            return _count(
                net, *(x * scale if isinstance(x, Tensor) else int(x * scale) for x in given)
            )
    raise Decline(
        "its length is dynamic, and torch works it out in float64",
        "Make an integer range, and scale it.",
        shape=True,
    )


def _is_whole(x: Operand, scale: int) -> bool:
    return not x.dtype.is_floating_point if isinstance(x, Tensor) else x * scale % 1 == 0


@converter(aten.linspace)
def linspace(net: Network, start: Operand, end: Operand, count: Size, *, dtype: Any) -> Tensor:
    given: Any = (start, end, count)
    if not any(isinstance(x, Tensor) for x in given):
        return net.constant(torch.linspace(*given, dtype=net.dtype))
    return _evenly_spaced(net, start, end, count)


@converter(aten.logspace)
def logspace(
    net: Network, start: Operand, end: Operand, count: Size, base: float, *, dtype: Any
) -> Tensor:
    given: Any = (start, end, count, base)
    if not any(isinstance(x, Tensor) for x in given):
        return net.constant(torch.logspace(*given, dtype=net.dtype))
    return base ** _evenly_spaced(net, start, end, count)


def _evenly_spaced(net: Network, start: Operand, end: Operand, count: Size) -> Tensor:
    if not net.dtype.is_floating_point:
        raise Decline("torch rounds these integers from float64", "Ask for a floating dtype.")
    first, last, gaps, index = floats(net, start, end, count - 1, shaping.arange(net, count))
    step = (last - first) / maximum(gaps, 1)
    return where(index * 2 > gaps, last - step * (gaps - index), first + step * index)


@converter(aten.eye)
def eye(net: Network, rows: Size, columns: "Size | None" = None, *, dtype: Any) -> Tensor:
    across = shaping.arange(net, rows if columns is None else columns)
    return unsqueeze(shaping.arange(net, rows), 1).equals(across)
