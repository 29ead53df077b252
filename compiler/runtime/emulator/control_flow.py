"""Loops and conditionals, held to the rules that NVIDIA documents for them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count

import torch
from torch import Tensor

from compiler.device.layers import read_setting
from compiler.runtime.emulator.layer_step import EmulatorError, require, torch_dtype
from compiler.runtime.emulator.scopes import ENTRIES, EXITS, Construct, Scopes, Wired
from compiler.runtime.emulator.steps import Plan, Values, check_type

INTEGERS = (torch.int32, torch.int64)
Planner = Callable[[Sequence[str], Construct], Plan]
"""Gives the steps within a construct that some tensors depend on."""


class _Construct:
    """What is not inside runs before it, whether or not a branch or a trip needs that."""

    def __init__(self, construct: Construct, plans: Iterable[Plan]) -> None:
        self.construct, self.exits = construct, construct.layers(*EXITS)
        self.outputs: Sequence[str] = [node.outputs[0] for node in self.exits]
        entering = {node.outputs[0] for node in construct.layers(*ENTRIES)}
        read = [name for plan in plans for name in plan.reads if name not in entering]
        self.inputs: Sequence[str | None] = list(dict.fromkeys([*read, *self._given()]))

    def __str__(self) -> str:
        return str(self.construct.boundary[0])

    def _given(self) -> list[str]:
        """What its boundary layers read from outside."""
        raise NotImplementedError

    def _outer(self, values: Values) -> dict[str, Tensor]:
        return {name: values[name] for name in self.inputs if name is not None}

    def _checked(self, results: Sequence[Tensor]) -> Sequence[Tensor]:
        for node, result in zip(self.exits, results):
            check_type(node.layer.get_output(0), result, f"{node}: its output")
        return results


class Conditional(_Construct):
    def __init__(self, construct: Construct, scopes: Scopes, plan: Planner) -> None:
        conditions = construct.layers("CONDITION")
        require(len(conditions) == 1, f"{construct.boundary[0]}: it needs exactly one condition")
        self.condition, self.entries = conditions[0], construct.layers(*ENTRIES)
        exits = construct.layers(*EXITS)
        self.branches = [plan([x.source(side) for x in exits], construct) for side in (0, 1)]
        super().__init__(construct, self.branches)
        _require_outside(scopes, construct, [(x, 0) for x in (self.condition, *self.entries)])
        if shared := set(self.branches[0].steps) & set(self.branches[1].steps):
            raise EmulatorError(f"{shared.pop()}: it is in both branches of a conditional")
        for node in exits:
            _require_alike(node)

    def _given(self) -> list[str]:
        return [node.source(0) for node in (self.condition, *self.entries)]

    def run(self, values: Values) -> Sequence[Tensor]:
        is_true = _scalar(self.condition, values[self.condition.source(0)], torch.bool)
        entering = {node.outputs[0]: values[node.source(0)] for node in self.entries}
        return self._checked(self.branches[0 if is_true else 1].run(self._outer(values) | entering))


class Loop(_Construct):
    def __init__(self, construct: Construct, scopes: Scopes, plan: Planner) -> None:
        limits = construct.layers("TRIP_LIMIT")
        self.limits = {node.layer.kind.name: node for node in limits}
        is_limited = 0 < len(limits) == len(self.limits)
        require(is_limited, f"{construct.boundary[0]}: it needs a trip limit, at most one a kind")
        self.recurrences, self.iterators = map(construct.layers, ("RECURRENCE", "ITERATOR"))
        self.stacks = [x for x in construct.layers(*EXITS) if x.layer.kind.name != "LAST_VALUE"]
        leaving = [*((x, 1) for x in self.recurrences), *((x, 0) for x in self.stacks)]
        self.trip = plan([node.source(slot) for node, slot in leaving], construct)
        tested = [node.source(0) for kind, node in self.limits.items() if kind == "WHILE"]
        self.test = plan(tested, construct)
        super().__init__(construct, [self.trip, self.test])
        _require_outside(scopes, construct, self._arriving())
        for node, slot in leaving:
            is_inside = scopes.is_inside(node.source(slot), construct)
            require(is_inside, f"{node}: input {slot} must come from inside the loop")
        self._check_sources()

    def _arriving(self) -> list[tuple[Wired, int]]:
        counts = [node for kind, node in self.limits.items() if kind == "COUNT"]
        firsts = (*counts, *self.recurrences, *self.iterators)
        return [*((node, 0) for node in firsts), *((node, 1) for node in self.stacks)]

    def _given(self) -> list[str]:
        return [node.source(slot) for node, slot in self._arriving()]

    def _check_sources(self) -> None:
        carried = {node.outputs[0] for node in self.recurrences}
        for node in (node for node in self.exits if node not in self.stacks):
            require(node.source(0) in carried, f"{node}: a last value must be a recurrence's")
        rows = {node.outputs[0] for node in self.iterators}
        is_plain = rows.isdisjoint(self.test.reads)
        is_plain &= not any(isinstance(step, Loop) for step in self.test.steps)
        require(is_plain, f"{self}: its condition may depend on no iterator and no other loop")

    def run(self, values: Values) -> Sequence[Tensor]:
        outer, trips = self._outer(values), []
        state = {node.outputs[0]: outer[node.source(0)] for node in self.recurrences}
        for trip in self._trips(outer):
            if not self._goes_on(outer | state):
                break
            rows = {node.outputs[0]: self._row(node, outer, trip) for node in self.iterators}
            results = self.trip.run(outer | state | rows)
            for node, value in zip(self.recurrences, results):
                before = state[node.outputs[0]]
                is_alike = (value.dtype, value.shape) == (before.dtype, before.shape)
                require(is_alike, f"{node}: {_type(before)} cannot become {_type(value)}")
                state[node.outputs[0]] = value
            trips.append(results[len(self.recurrences) :])
        stacks = {x: self._stack(x, outer, state, trips) for x in self.stacks}
        return self._checked([stacks[x] if x in stacks else state[x.source(0)] for x in self.exits])

    def _count(self, outer: Values) -> int:
        require("COUNT" in self.limits, f"{self}: only a counted loop can iterate in reverse")
        limit = self.limits["COUNT"]
        return _scalar(limit, outer[limit.source(0)], *INTEGERS)

    def _trips(self, outer: Values) -> Iterable[int]:
        return range(self._count(outer)) if "COUNT" in self.limits else count()

    def _goes_on(self, values: Values) -> bool:
        return all(_scalar(self.limits["WHILE"], x, torch.bool) for x in self.test.run(values))

    def _row(self, node: Wired, outer: Values, trip: int) -> Tensor:
        x, axis = outer[node.source(0)], node.layer.axis
        index = self._count(outer) - 1 - trip if node.layer.reverse else trip
        require(index < x.shape[axis], f"{node}: it iterates beyond the end of its tensor")
        return x.select(axis, index)

    def _stack(
        self, node: Wired, outer: Values, state: Values, trips: list[list[Tensor]]
    ) -> Tensor:
        length, place = _scalar(node, outer[node.source(1)], *INTEGERS), self.stacks.index(node)
        require(
            length == len(trips), f"{node}: {len(trips)} trips do not fill a length of {length}"
        )
        if not trips:
            return self._empty(node, outer, state)
        parts = [results[place] for results in trips]
        return torch.stack(
            parts[:: -1 if node.layer.kind.name == "REVERSE" else 1], node.layer.axis
        )

    def _empty(self, node: Wired, outer: Values, state: Values) -> Tensor:
        """Where TensorRT's own inference does not give the shape, a trip on made-up rows does."""
        tensor, axis = node.layer.get_input(0), node.layer.axis
        shape = read_setting(tensor, "shape")
        if -1 in shape:
            rows = {
                x.outputs[0]: _ones_for(outer[x.source(0)], x.layer.axis) for x in self.iterators
            }
            results = self.trip.run({**outer, **state, **rows})
            shape = results[len(self.recurrences) + self.stacks.index(node)].shape
        return torch.empty((*shape[:axis], 0, *shape[axis:]), dtype=torch_dtype(tensor.dtype))


def _ones_for(x: Tensor, axis: int) -> Tensor:
    return x.new_ones((*x.shape[:axis], *x.shape[axis + 1 :]))


def _require_outside(scopes: Scopes, construct: Construct, edges: list[tuple[Wired, int]]) -> None:
    for node, slot in edges:
        is_inside = scopes.is_inside(node.source(slot), construct)
        require(not is_inside, f"{node}: input {slot} must come from outside")


def _require_alike(output: Wired) -> None:
    first, second = (output.layer.get_input(side) for side in (0, 1))
    shapes = [read_setting(tensor, "shape") or () for tensor in (first, second)]
    fits = len(shapes[0]) == len(shapes[1]) and all(a == b or -1 in (a, b) for a, b in zip(*shapes))
    require(fits and first.dtype == second.dtype, f"{output}: its branches differ in type or shape")


def _scalar(node: Wired, value: Tensor, *dtypes: torch.dtype) -> int:
    is_right = value.dtype in dtypes and not value.dim()
    require(is_right, f"{node}: it takes a rank-0 tensor of {dtypes[0]}, not {_type(value)}")
    return int(value)


def _type(value: Tensor) -> str:
    return f"{value.dtype}{list(value.shape)}"
