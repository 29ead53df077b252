"""Which asserts stay in the graph: those on tensor data, in a form that an engine can check."""

import math
import operator
import re
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.expressions import is_data_dependent
from compiler.lowering.rewriting.building import cast, reshape
from compiler.lowering.rewriting.noops import is_assert
from compiler.lowering.rewriting.sizes import SYMBOLIC
from compiler.program.bodies import OpenBody
from compiler.program.ops import arguments, base_name
from compiler.program.private_bounds import is_at_most
from compiler.program.program import Program, fake_of, is_op, weight_of

aten = ops.aten
ITEMS = ("item", "_local_scalar_dense")
SELECTIONS = ("nonzero", "argwhere", "index")
"""Along a data-dependent axis, these give at most as many elements as they read."""
DATA_SYMBOL = re.compile(r"\b(u|zuf)\d+\b")
TENSOR_OPS: dict[Any, Any] = {
    **{getattr(operator, name): getattr(aten, name).Tensor for name in ("add", "sub", "mul")},
    **{getattr(operator, n): getattr(aten, n).Tensor for n in ("eq", "ne", "lt", "le", "gt", "ge")},
    operator.truediv: aten.div.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.mod: aten.remainder.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.neg: aten.neg.default,
    operator.abs: aten.abs.default,
    operator.and_: aten.bitwise_and.Tensor,
    operator.or_: aten.bitwise_or.Tensor,
    operator.not_: aten.logical_not.default,
    torch.sym_not: aten.logical_not.default,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_ite: aten.where.self,
}
CASTS = (torch.sym_float, torch.sym_int, math.trunc)
ROUNDS_UP = {operator.lt: True, operator.ge: True, operator.le: False, operator.gt: False}
"""How to round a limit on the right to fp32, so that every fp32 value compares as it did."""


def settle_asserts(program: Program) -> None:
    """Asserts on the inputs' sizes go too: the compiled module checks those before it runs.

    In a branch or a loop they stay, since they hold only if it is entered.
    """
    for node in filter(is_assert, program.ops):
        if not _can_fail(node, isinstance(program, OpenBody)):
            program.graph.erase_node(node)
    program.sweep()
    tensors = NumberTensors(program)

    def on_tensors(program: Program, node: fx.Node) -> fx.Node | None:
        condition, message = arguments(node).values()
        if not all(map(_serves_only_asserts, _scalars_behind(condition))):
            return None  # the number reaches Python anyway, where the assert costs nothing
        return program.add(aten._assert_async.msg, (tensors.of(condition), message), {}, None)

    program.rewrite(on_tensors, aten._assert_scalar)


def read_only_by_asserts(program: Program) -> set[fx.Node]:
    """The asserts, and the nodes that no result depends on but an assert does."""
    found: set[fx.Node] = set()
    for node in reversed(program.ops):
        if is_assert(node) or (node.users and found.issuperset(node.users)):
            found.add(node)
    return found


def _can_fail(node: fx.Node, is_in_body: bool) -> bool:
    name, condition = base_name(node.target), next(iter(arguments(node).values()))
    if name == "_assert_async":
        weight = weight_of(condition)
        return weight is None or not weight.tensor().all()
    if name == "_assert_scalar":
        is_open = is_in_body and fake_of(condition) is not True
        return (is_open or _is_about_data(node)) and not _is_true_of_any_selection(condition)
    return name == "_linalg_check_errors"


def _is_about_data(node: fx.Node) -> bool:
    condition, message = arguments(node).values()
    if not isinstance(condition, fx.Node):
        return False
    # Once a size is asserted to equal another, only the message shows that it came from data.
    return bool(DATA_SYMBOL.search(message)) or any(map(_is_from_data, _scalars_behind(condition)))


def _is_from_data(scalar: fx.Node) -> bool:
    return base_name(scalar.target) in ITEMS or is_data_dependent(str(fake_of(scalar)))


def _is_true_of_any_selection(condition: fx.Node) -> bool:
    """Export asserts the range of each data-dependent size."""
    if condition.target not in (operator.ge, operator.le):
        return False
    size, limit = condition.args
    if not (isinstance(size, fx.Node) and is_op(size, aten.sym_size) and isinstance(limit, int)):
        return False
    if condition.target is operator.ge:
        return limit <= 0
    selection = size.all_input_nodes[0]
    return base_name(selection.target) in SELECTIONS and all(
        is_at_most(fake_of(source).numel(), limit) for source in selection.all_input_nodes
    )


def _is_scalar(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, bool, int, float))


def _scalars_behind(condition: fx.Node) -> list[fx.Node]:
    """The condition, and the Python numbers that it is computed from."""
    found = [condition]
    for node in found:
        found += [x for x in node.all_input_nodes if _is_scalar(x) and x not in found]
    return found


def _follows_item(scalar: fx.Node) -> bool:
    return any(base_name(x.target) in ITEMS for x in _scalars_behind(scalar))


def _serves_only_asserts(scalar: fx.Node) -> bool:
    """Whether a number could be a tensor instead. A size of an input may have any reader."""
    if not _follows_item(scalar):
        return not _is_from_data(scalar) and not isinstance(fake_of(scalar), bool)
    readers = (is_assert(x) or (_is_scalar(x) and _serves_only_asserts(x)) for x in scalar.users)
    return _has_tensor_form(scalar) and all(readers)


def _has_tensor_form(scalar: fx.Node) -> bool:
    return base_name(scalar.target) in ITEMS or scalar.target in (*TENSOR_OPS, *CASTS)


class NumberTensors:
    """Computes Python's numbers as rank-0 tensors, so that no value has to leave the GPU."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._made: dict[fx.Node, fx.Node] = {}

    @staticmethod
    def can_give(number: fx.Node) -> bool:
        """Whether the number comes from ``item()``, by steps that tensors can take too."""
        steps = list(filter(_follows_item, _scalars_behind(number)))
        return bool(steps) and all(map(_has_tensor_form, steps))

    def of(self, number: Any) -> fx.Node:
        if not isinstance(number, fx.Node):
            return self._program.constant(torch.tensor(number, dtype=_dtype_for(number)))
        if number not in self._made:
            self._made[number] = self._computed(number)
        return self._made[number]

    def _computed(self, scalar: fx.Node) -> fx.Node:
        program, dtype = self._program, _dtype_for(fake_of(scalar))
        if not _follows_item(scalar):
            return program.call(aten.scalar_tensor.default, scalar, dtype=dtype)
        if base_name(scalar.target) in ITEMS:
            x = reshape(program, scalar.all_input_nodes[0], [])
            return x if fake_of(x).dtype == torch.float64 else cast(program, x, dtype)
        if scalar.target in CASTS:
            return cast(program, self.of(scalar.args[0]), dtype)
        return program.call(TENSOR_OPS[scalar.target], *map(self.of, _operands(scalar)))


def _dtype_for(number: Any) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float32


def _operands(scalar: fx.Node) -> list[Any]:
    if scalar.target not in ROUNDS_UP:
        return list(scalar.args)
    left, right = scalar.args
    upwards = ROUNDS_UP[scalar.target]
    return [_rounded(left, not upwards), _rounded(right, upwards)]


def _rounded(operand: Any, upwards: bool) -> Any:
    if not isinstance(operand, float):
        return operand
    nearest = torch.tensor(operand, dtype=torch.float32)
    is_short = nearest.item() < operand if upwards else nearest.item() > operand
    towards = torch.tensor(math.inf if upwards else -math.inf)
    return (nearest.nextafter(towards) if is_short else nearest).item()
