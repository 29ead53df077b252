"""The layers at the edge of a TensorRT loop or conditional.

TensorRT has no subgraphs. A layer is inside if it depends on a tensor that came in through one of
these layers, and it may read anything from further out directly.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch

from compiler.convert.network import Network
from compiler.convert.shaping import reshape
from compiler.convert.tensor import Size, Tensor
from compiler.convert.workarounds.hazards import Hazards, Padding
from compiler.convert.workarounds.unrolling import cut
from compiler.convert.workarounds.view_guard import isolated
from compiler.device.dtypes import DYNAMIC

WIDENED = (torch.int8, torch.bool)
"""These cross a boundary as int32. NVIDIA lists no int8 among the types that may. A constant bool
fails the build of a conditional, and in a loop gives an engine that cannot be loaded."""


class Conditional:
    def __init__(self, net: Network, test: Tensor) -> None:
        self.net, self._conditional = net, net.definition.add_if_conditional()
        net.adopt(self._conditional.set_condition(truth(test).trt), "condition")

    def enter(self, x: Tensor) -> Tensor:
        """``x`` for the branches. Only the branch that is taken computes with it."""
        layer = self.net.adopt(self._conditional.add_input(_wide(x).trt), "conditional_input")
        return _result(layer, x, x.shape, _hazards_of(x))

    def choose(self, chosen: Tensor, otherwise: Tensor) -> Tensor:
        layer = self._conditional.add_output(_wide(chosen).trt, _wide(otherwise).trt)
        self.net.adopt(layer, "conditional_output")
        shape = tuple(map(max, chosen.shape, otherwise.shape))
        return _result(layer, chosen, shape, _hazards_of(chosen, otherwise))


class Carried:
    """A value that each trip hands to the next."""

    def __init__(self, layer: Any, initial: Tensor) -> None:
        self.layer, self.initial, self.next = layer, initial, initial
        self.now = _result(layer, initial, initial.shape, _hazards_of(initial))


class Loop:
    """It needs one limit: ``repeat`` or ``repeat_while``."""

    def __init__(self, net: Network) -> None:
        self.net, self._loop = net, net.definition.add_loop()
        self._first_layer = net.definition.num_layers
        self._entries: set[str] = set()

    def repeat(self, count: Size) -> None:
        """By a counter and a condition, both of which TensorRT keeps on the host.

        Given a plain count, it unrolls the loop in part. It then fuses across trips, beyond the
        reach of the workarounds, and forgets which nodes the kernels are for, which mending needs.
        """
        self._count, done = count, self.carry(self.net.constant(0))
        self.hand_on(done, done.now + 1)
        self._limit(done.now < count)

    def repeat_while(self, going: Carried) -> None:
        self._limit(going.now)

    def carry(self, initial: Tensor) -> Carried:
        layer = self._entry(self._loop.add_recurrence(_wide(initial).trt), "recurrence")
        return Carried(layer, initial)

    def row(self, x: Tensor) -> Tensor:
        """In each trip, the next row of ``x``."""
        layer = self._entry(self._loop.add_iterator(_wide(x).trt), "iterator")
        row = _result(layer, x, x.shape[1:], _hazards_of(x))
        # The builder fails if a cast and then a product read the iterator itself.
        return isolated(row) if row.rank and row.dtype.is_floating_point else row

    def enter(self, x: Tensor) -> Tensor:
        """``x`` in every trip. What reads it is inside, and so is not computed if there is none."""
        carried = self.carry(x)
        self.hand_on(carried, carried.now)
        return carried.now

    def hand_on(self, carried: Carried, value: Tensor) -> None:
        """Make ``value`` what the next trip begins with."""
        carried.next = value = value.to(carried.initial.dtype)
        carried.layer.set_input(1, self._from_inside(_wide(value)).trt)

    def last(self, carried: Carried) -> Tensor:
        """The value after the last trip. With no trips, that is the initial one."""
        layer = self._output(carried.layer.get_output(0), "LAST_VALUE")
        hazards = _hazards_of(carried.initial, carried.next)
        return _result(layer, carried.initial, carried.initial.shape, hazards)

    def stack(self, value: Tensor) -> Tensor:
        """The value of each trip of a counted loop, along a new first axis."""
        # The builder fails if an fp16 reduction writes straight into the stack.
        apart = (isolated if value.rank else cut)(self._from_inside(_wide(value)))
        layer = self._output(apart.trt, "CONCATENATE")
        layer.set_input(1, self.net.tensor(self._count, torch.int64).trt)
        length = self._count if isinstance(self._count, int) else DYNAMIC
        return _result(layer, value, (length, *value.shape), _hazards_of(value))

    def _limit(self, goes_on: Tensor) -> None:
        layer = self._loop.add_trip_limit(goes_on.trt, self.net.trt.TripLimit.WHILE)
        self.net.adopt(layer, "trip_limit")

    def _entry(self, layer: Any, kind: str) -> Any:
        self._entries.add(self.net.adopt(layer, kind).get_output(0).name)
        return layer

    def _output(self, tensor: Any, kind: str) -> Any:
        layer = self._loop.add_loop_output(tensor, getattr(self.net.trt.LoopOutput, kind))
        return self.net.adopt(layer, "loop_output")

    def _from_inside(self, x: Tensor) -> Tensor:
        """TensorRT asks this even of a value that is the same in every trip."""
        if self._is_inside(x.trt):
            return x
        wide = x.to(torch.int32) if x.dtype == torch.uint8 else x
        return (wide * self._one.to(wide.dtype)).to(x.dtype)

    @cached_property
    def _one(self) -> Tensor:
        return self.enter(self.net.constant(1, torch.int32))

    def _is_inside(self, tensor: Any) -> bool:
        definition = self.net.definition
        layers = map(definition.get_layer, range(self._first_layer, definition.num_layers))
        producers = {x.get_output(i).name: x for x in layers for i in range(x.num_outputs)}
        pending = [tensor.name]
        while pending and pending[-1] not in self._entries:
            if layer := producers.pop(pending.pop(), None):
                read = filter(None, map(layer.get_input, range(layer.num_inputs)))
                pending += (source.name for source in read)
        return bool(pending)


def truth(x: Tensor) -> Tensor:
    """A tensor of one element as a rank-0 bool."""
    return reshape(x if x.dtype == torch.bool else ~x.equals(0), [])


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.int32) if x.dtype in WIDENED else x


def _result(layer: Any, like: Tensor, shape: tuple[int, ...], hazards: Hazards) -> Tensor:
    """TensorRT is not asked for the type and shape: it cannot tell while a loop is open."""
    dtype = torch.int32 if like.dtype in WIDENED else like.dtype
    y = Tensor(like.network, dtype, layer.get_output(0))
    y.shape, y.hazards = shape, hazards
    return y.to(like.dtype)


def _hazards_of(*sources: Tensor) -> Hazards:
    """They cross a boundary, since TensorRT removes one that it can decide as it builds."""
    hazards = [x.hazards for x in sources]
    return Hazards(
        is_confusable=any(each.is_confusable for each in hazards),
        former_shapes=frozenset().union(*(each.former_shapes for each in hazards)),
        copies=max(each.copies for each in hazards),
        padding=max(Padding.FINITE, *(each.padding for each in hazards)),
    )
