"""Which nodes share memory in eager PyTorch, going by the strides that export recorded."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from compiler.program.fakes import Fakes
from compiler.program.ops import HIDDEN_ALIASES, as_list, base_name, may_alias
from compiler.program.program import Program, fake_of, signature

_SOMETIMES = (
    "reshape reshape_as flatten ravel contiguous to resolve_conj resolve_neg einsum sum_to_size "
    "conj_physical cartesian_prod"
)
SOMETIMES_VIEWS = HIDDEN_ALIASES | frozenset(_SOMETIMES.split())
"""Ops that give a view or a copy, depending on their arguments and on the strides."""
META = torch.device("meta")


class Aliasing:
    """Which nodes are views. Made before any is replaced, as a replacement has other strides."""

    def __init__(self, program: Program) -> None:
        self._fakes = program.fakes
        self._known: dict[Hashable, list[int | None]] = {}
        self._positions = {node: self._position(node) for node in program.ops}

    def source(self, node: fx.Node) -> fx.Node | None:
        """The tensor that ``node`` is a view of, if any."""
        position = self._positions.get(node)
        return None if position is None else _operands(call_of(node)[0])[position]

    def _position(self, node: fx.Node) -> int | None:
        if not isinstance(fake_of(node), torch.Tensor):
            return None
        call, index = call_of(node)
        if base_name(call.target) not in SOMETIMES_VIEWS:
            is_view = call.target is not operator.getitem and may_alias(call.target)
            return 0 if is_view else None
        key = call.target, signature((call.args, tuple(call.kwargs.items())), _layout)
        if key not in self._known:
            self._known[key] = _probe(call, self._fakes)
        return self._known[key][index or 0]


def call_of(node: fx.Node) -> tuple[fx.Node, int | None]:
    """The node that does the work; and which of its results ``node`` is, if it has several."""
    args: Any = node.args
    return (args[0], args[1]) if node.target is operator.getitem else (node, None)


def _layout(node: fx.Node) -> Hashable:
    return id(fake_of(node))  # one fake stands for each dtype, shape and strides


def _operands(call: fx.Node) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.map_arg((call.args, call.kwargs), found.append)
    return found


def _probe(call: fx.Node, fakes: Fakes) -> list[int | None]:
    """For each result, the operand whose memory it has when the op runs on meta tensors."""
    operands = []

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            operands.append(_example(fake_of(argument), fakes))
            return operands[-1]
        return META if isinstance(argument, torch.device) else fakes.example(argument)

    args, kwargs = fx.node.map_aggregate((call.args, call.kwargs), stand_in)
    try:
        results = as_list(call.target(*args, **kwargs))  # type: ignore[operator]
    except RuntimeError:  # sizes that depend on data have no example, so they may not add up
        return [0 if may_alias(call.target) else None] * len(as_list(fake_of(call)))
    return [
        next((index for index, operand in enumerate(operands) if _shares(operand, result)), None)
        for result in results
    ]


def _example(fake: Any, fakes: Fakes) -> Any:
    if not isinstance(fake, torch.Tensor):
        return fakes.example(fake)
    shape, strides = ([fakes.example(n) for n in sizes] for sizes in (fake.shape, fake.stride()))
    return torch.empty_strided(shape, strides, dtype=fake.dtype, device=META)


def _shares(operand: Any, result: torch.Tensor) -> bool:
    is_tensor = isinstance(operand, torch.Tensor)
    return is_tensor and operand.untyped_storage() is result.untyped_storage()
