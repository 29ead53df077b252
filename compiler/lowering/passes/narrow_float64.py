"""With ``narrow_float64``, compute in float32 what the model computes in float64.

Constants are still folded in float64, and rounded once. Inputs and results keep their dtypes.
"""

import math
import operator
from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.rewriting.building import cast, tensor_fake
from compiler.lowering.rewriting.constants import constant_nodes
from compiler.program.ops import arguments, as_list, base_name, draws_numbers, set_argument
from compiler.program.program import Program, calls_of, fake_of, is_op, producer_of

aten = ops.aten
NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
LARGEST = torch.finfo(torch.float32).max
ALWAYS_WIDE = ("aten.view.dtype", "aten.view_copy.dtype", "aten.bincount")
"""They read the bits, or choose float64 by themselves."""


def narrow_float64(program: Program) -> None:
    if not program.settings.narrow_float64:
        return
    program.rewrite(_as_power, aten.float_power)
    for node in calls_of(program, aten._assert_tensor_metadata):  # it would see the new dtype
        program.graph.erase_node(node)
    constants, narrower = constant_nodes(program), _Narrower(program)
    chosen = {node for node in program.ops if node not in constants and _can_narrow(node)}
    for node in (*program.ops, program.output):
        with program.rewriting(node):
            if producer_of(node) in chosen:
                narrower.narrow(node)
            elif node not in constants:
                narrower.feed(node, is_narrow=False)


def _as_power(program: Program, node: fx.Node) -> fx.Node | None:
    if fake_of(node).dtype != torch.float64:
        return None

    def wide(operand: Any) -> Any:
        if not isinstance(fake_of(operand), torch.Tensor):
            return operand
        return cast(program, operand, torch.float64)

    overload = getattr(aten.pow, str(node.target).rpartition(".")[2])
    return program.add(overload, list(map(wide, node.args)), {}, fake_of(node))


def _is_wide(node: fx.Node) -> bool:
    return any(getattr(fake, "dtype", None) in NARROWER for fake in as_list(node.meta.get("val")))


def _can_narrow(node: fx.Node) -> bool:
    """A custom op gets what it was exported with, and random numbers depend on their dtype."""
    if not base_name(node.target) or draws_numbers(node) or is_op(node, *ALWAYS_WIDE):
        return False
    has_wide_input = any(map(_is_wide, node.all_input_nodes))
    return has_wide_input or arguments(node).get("dtype") in NARROWER


class _Narrower:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._exported = {
            node: fake_of(node).dtype
            for node in program.graph.nodes
            if _is_wide(node) and isinstance(fake_of(node), torch.Tensor)
        }
        self._casts: dict[fx.Node, fx.Node] = {}

    def narrow(self, node: fx.Node) -> None:
        if node.target is not operator.getitem:
            self.feed(node, is_narrow=True)
            _narrow_arguments(node)
        if _is_wide(node):
            node.meta["val"] = self._narrowed(fake_of(node))
            node.meta["note"] = "float64 in the model, and narrowed by narrow_float64"

    def feed(self, user: fx.Node, is_narrow: bool) -> None:
        for source in user.all_input_nodes:
            if dtype := self._exported.get(source):
                wanted = NARROWER[dtype] if is_narrow else dtype
                if fake_of(source).dtype != wanted:
                    if source not in self._casts:
                        self._casts[source] = cast(self._program, source, wanted)
                    user.replace_input_with(source, self._casts[source])

    def _narrowed(self, fake: Any) -> Any:
        if isinstance(fake, tuple | list):
            return tuple(map(self._narrowed, fake))
        if getattr(fake, "dtype", None) not in NARROWER:
            return fake
        return tensor_fake(self._program, NARROWER[fake.dtype], fake.shape)


def _narrow_arguments(node: fx.Node) -> None:
    for name, value in arguments(node).items():
        if isinstance(value, torch.dtype) and value in NARROWER:
            set_argument(node, name, NARROWER[value])
        elif isinstance(value, float) and LARGEST < abs(value) < math.inf:  # as masks have
            set_argument(node, name, math.copysign(LARGEST, value))
