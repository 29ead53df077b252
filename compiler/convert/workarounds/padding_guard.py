"""Keeps the zeros with which TensorRT pads a matrix product from turning into other values.

TensorRT-RTX 1.6 pads an inner axis of odd or dynamic length with zeros, and then moves the padding
before the pointwise layers that make each operand. So ``(x + 1) @ (y + 2)`` gains a term of 2, and
``x.log() @ y`` one of NaN. The padding never moves through a gather.
"""

from collections.abc import Sequence
from typing import Any

from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.hazards import Padding
from compiler.convert.workarounds.unrolling import inner_axis
from compiler.convert.workarounds.view_guard import RESHAPES, isolated, tensors_in
from compiler.device.dtypes import DYNAMIC

STOPPING = ("gather", "gather_v2", "reduce", "cumulative", "softmax", "shape")
MOVING = (*RESHAPES, "slice", "concatenation", "cast", "identity", "matrix_multiply")
OPERATIONS = {
    **dict.fromkeys(("PROD", "NEG", "ABS", "RELU", "TANH"), Padding.ZERO),
    **dict.fromkeys(("EXP", "LOG", "SQRT", "POW", "FLOOR_DIV", "TAN"), Padding.ANY),
    **dict.fromkeys(("SINH", "COSH", "ASIN", "ACOS", "ACOSH", "ATANH"), Padding.ANY),
}
"""What an operation makes of zeros. Any other one gives a finite value."""


def guard_operands(kind: str, args: Sequence[Any]) -> Sequence[Any]:
    """A layer's arguments. Those of a product are isolated until its padding adds exactly 0."""
    if kind != "matrix_multiply":
        return args
    first, first_read, second, second_read = args
    length = first.shape[inner_axis(args)]
    if length != DYNAMIC and length % 2 == 0:
        return args
    first, second = (
        isolated(x) if x.hazards.padding == Padding.ANY else x for x in (first, second)
    )
    if first.hazards.padding == second.hazards.padding == Padding.FINITE:
        first = isolated(first)
    return first, first_read, second, second_read


def padding_after(kind: str, args: Sequence[Any]) -> Padding:
    """What the padding of a layer's result holds, if TensorRT moves it as far up as it can."""
    if kind in STOPPING:
        return Padding.ZERO
    inherited = max((x.hazards.padding for x in tensors_in(args)), default=Padding.ZERO)
    if kind not in ("elementwise", "unary", "activation"):
        return inherited if kind in MOVING else max(inherited, Padding.FINITE)
    operation = args[-1].name
    if operation in ("DIV", "RECIP"):  # TensorRT never pads a divisor
        return args[0].hazards.padding if operation == "DIV" else Padding.ZERO
    if operation == "POW" and _is_natural(args[1]):
        return max(inherited, Padding.FINITE)
    return max(inherited, OPERATIONS.get(operation, Padding.FINITE))


def _is_natural(exponent: Tensor) -> bool:
    if exponent.weight is None or not exponent.weight.is_small:
        return False
    values = exponent.weight.tensor()
    return bool((values == values.abs().round()).all())
