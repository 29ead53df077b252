"""Which nodes are the same on every run, and computing them only when they are read."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed, first_line
from compiler.lowering.rewriting.sizes import has_symbolic_argument
from compiler.program.fakes import size_of
from compiler.program.ops import (
    as_list,
    base_name,
    draws_numbers,
    is_quantization,
    op_name,
    written_by,
)
from compiler.program.private_lowering import runs_on_cpu
from compiler.program.program import Program, fake_of, signature, weight_of
from compiler.program.weights import Weight

HUGE = 1 << 20
"""A result with more elements than this, and than its inputs together, is left to be computed."""
KEPT_BYTES = 256 << 20
"""How much memory may hold results that several folded constants are computed from."""


def constant_nodes(program: Program) -> dict[fx.Node, None]:
    """The ops that can be folded, in order."""
    found: dict[fx.Node, None] = {}
    for node in program.ops:
        sources = node.all_input_nodes
        if all(x.op == "get_attr" or x in found for x in sources) and is_foldable(node):
            found[node] = None
    return found


def is_foldable(node: fx.Node) -> bool:
    """Whether it can be folded, if all that it reads is constant."""
    return not obstacle_to_folding(node)


def obstacle_to_folding(node: fx.Node) -> str:
    """Why it cannot be folded even if all that it reads is constant; empty if it can."""
    results = as_list(fake_of(node))
    if not results or not all(map(_is_fixed_tensor, results)):
        return "Its result is not a tensor of fixed shape."
    if node.target is operator.getitem:
        return ""
    if is_quantization(node.target):
        return "TensorRT must see it, to compute in the quantized type."
    if not _is_foldable_op(node.target):
        return "Only torch's own dense ops that run on the CPU are folded."
    if draws_numbers(node) or written_by(node):
        return "It draws random numbers." if draws_numbers(node) else "It writes to a tensor."
    if _elements(results) > max(HUGE, sum(_elements(fake_of(x)) for x in node.all_input_nodes)):
        return f"Its result has over {HUGE:,} elements, and more than its inputs together."
    return "It depends on a dynamic size." if has_symbolic_argument(node) else ""


@cache
def _is_foldable_op(op: Any) -> bool:
    """A user's op may have effects of its own. A weight is dense."""
    name = base_name(op)
    return bool(name) and "sparse" not in name and runs_on_cpu(op)


def _is_fixed_tensor(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) and all(isinstance(size_of(n), int) for n in fake.shape)


def _elements(fakes: Any) -> int:
    return sum(int(fake.numel()) for fake in as_list(fakes))


@dataclass(eq=False)
class _Step:
    """A node's call, which outlives the node. Its arguments hold steps and weights."""

    name: str
    op: Any
    args: Any
    kwargs: Any
    sources: list[_Step]
    readers: int = 0
    weight: Weight | None = None


class ConstantFolder:
    """Turns constant nodes into lazy weights. Equal computations give one weight."""

    def __init__(self) -> None:
        self._steps: dict[fx.Node, _Step] = {}
        self._equal: dict[Hashable, _Step] = {}
        self._kept: OrderedDict[_Step, Any] = OrderedDict()
        self._kept_bytes = 0

    def add(self, node: fx.Node) -> None:
        """Fold one node. Nodes must be given in execution order."""
        key = node.target, signature((node.args, tuple(node.kwargs.items())), self._operand)
        if key not in self._equal:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._operand)
            sources = [self._steps[x] for x in node.all_input_nodes if x in self._steps]
            self._equal[key] = _Step(node.name, node.target, args, kwargs, sources)
            for source in sources:
                source.readers += 1
        self._steps[node] = self._equal[key]

    def weight(self, node: fx.Node) -> Weight:
        step, dtype = self._steps[node], fake_of(node).dtype
        if step.weight is None:
            step.readers += 1
            shape = tuple(map(int, fake_of(node).shape))
            step.weight = Weight(dtype, shape, lambda: self._compute(step).to(dtype))
        return step.weight

    def _operand(self, node: fx.Node) -> Any:
        return weight_of(node) or self._steps[node]

    def _compute(self, wanted: _Step) -> Any:
        order, values = self._plan(wanted)
        last = {source: step for step in order for source in step.sources}
        for step in order:
            values[step] = _run(step, values)
            if step.readers > 1:
                self._keep(step, values[step])
            for source in step.sources:
                if last[source] is step:
                    values.pop(source, None)
        return values[wanted]

    def _plan(self, wanted: _Step) -> tuple[list[_Step], dict[_Step, Any]]:
        """The steps to run, and the results at hand. A chain may be too long to recurse."""
        order, at_hand, seen, pending = [], {}, set(), [(wanted, False)]
        while pending:
            step, is_ready = pending.pop()
            if is_ready:
                order.append(step)
            elif step in self._kept:
                self._kept.move_to_end(step)
                at_hand[step] = self._kept[step]
            elif step not in seen:
                seen.add(step)
                pending += [(step, True), *((source, False) for source in step.sources)]
        return order, at_hand

    def _keep(self, step: _Step, value: Any) -> None:
        self._kept[step] = value
        self._kept_bytes += _bytes(value)
        while self._kept_bytes > KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= _bytes(self._kept.popitem(last=False)[1])


def _bytes(value: Any) -> int:
    return sum(tensor.nbytes for tensor in as_list(value))


def _run(step: _Step, values: dict[_Step, Any]) -> Any:
    def bind(argument: Any) -> Any:
        if isinstance(argument, Weight):
            return argument.tensor()
        return values[argument] if isinstance(argument, _Step) else argument

    args, kwargs = fx.node.map_aggregate((step.args, step.kwargs), bind)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            result = step.op(*args, **kwargs)
    except Exception as error:
        raise CheckFailed(
            f"Folding {step.name} ({op_name(step.op)}) failed with {first_line(error)}. "
            "Pass --skip-pass fold_constants to go on."
        ) from error
    # Whatever the memory held would change the engine's cache key from run to run.
    return result.zero_() if "empty" in base_name(step.op) else result
