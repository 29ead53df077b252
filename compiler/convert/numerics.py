"""The dtypes that converters compute in, and the functions that TensorRT has no layer for."""

import math
from collections.abc import Sequence

import torch
from torch import fx

from compiler.convert.network import Network
from compiler.convert.registry import Decline
from compiler.convert.tensor import Operand, Tensor
from compiler.program.ops import may_alias, op_name

HALVES = (torch.float16, torch.bfloat16)
NARROW = (torch.bool, torch.int8, torch.uint8)
PRODUCTS = ("matmul", "mm", "bmm", "baddbmm", "einsum")
SERIES_LIMIT = 0.125
"""Nearer to zero than this, ``log(1 + x)`` and ``exp(x) - 1`` lose digits, so a series is used."""


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """TensorRT has no arithmetic on bool or uint8, and treats int8 as quantized."""
    return torch.int32 if dtype in NARROW else dtype


def widened(x: Tensor) -> Tensor:
    return x.to(working_dtype(x.dtype))


def precise(x: Tensor) -> Tensor:
    """As torch holds the intermediate values of one op: halves become fp32."""
    return x.to(torch.float32) if x.dtype in HALVES else widened(x)


def floats(net: Network, *given: Operand) -> list[Tensor]:
    return [net.tensor(x, torch.float32) for x in given]


def operands(net: Network, *given: Operand, dtype: torch.dtype | None = None) -> list[Tensor]:
    """Rounded to ``dtype``, by default the result's, and then in a dtype that has arithmetic."""
    return [widened(net.tensor(x, dtype or net.dtype)) for x in given]


def scaled_operands(net: Network, *given: Operand) -> list[Tensor]:
    """As ``operands``, but in fp32 if a scalar may not fit in half precision, as torch has it."""
    if net.dtype in HALVES and not all(_fits(x, net.dtype) for x in given):
        return floats(net, *given)
    if net.dtype == torch.float16 and any(map(_is_scalar, given)) and _feeds_a_product(net.node):
        # TensorRT moves a factor in fp16 to after the product, which can then overflow.
        return floats(net, *given)
    return operands(net, *given)


def _is_scalar(x: Operand) -> bool:
    return not isinstance(x, Tensor) or all(length == 1 for length in x.shape)


def _feeds_a_product(node: fx.Node) -> bool:
    """Whether a matrix product reads the node's result, or a view of it."""
    for user in (user for user in node.users if user.op == "call_function"):
        name = op_name(user.target).split(".")[1]
        if name in PRODUCTS or (may_alias(user.target) and _feeds_a_product(user)):
            return True
    return False


def _fits(x: Operand, dtype: torch.dtype) -> bool:
    if isinstance(x, Tensor):
        if x.rank or x.dtype in (dtype, *NARROW):
            return True
        return x.constant is not None and _fits(x.constant.item(), dtype)
    limits = torch.finfo(dtype)
    return x == 0 or not math.isfinite(x) or limits.tiny <= abs(x) <= limits.max


def is_number(x: object, value: float) -> bool:
    return not isinstance(x, Tensor) and x == value


def extreme(dtype: torch.dtype, largest: bool) -> float:
    if dtype.is_floating_point:
        return math.inf if largest else -math.inf
    return torch.iinfo(dtype).max if largest else torch.iinfo(dtype).min


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    return condition.network.where(condition, chosen, otherwise)


def maximum(x: Tensor, y: Operand) -> Tensor:
    """NaN if either is. The MAX layer drops a NaN, on one side or the other."""
    first, second = x.network.aligned(x, y)
    if not first.dtype.is_floating_point:
        return x.network.binary("MAX", first, second)
    return where(_or_nan(first < second, second), second, first)


def minimum(x: Tensor, y: Operand) -> Tensor:
    first, second = x.network.aligned(x, y)
    if not first.dtype.is_floating_point:
        return x.network.binary("MIN", first, second)
    return where(_or_nan(first > second, second), second, first)


def _or_nan(condition: Tensor, x: Tensor) -> Tensor:
    is_plain_number = x.weight and x.weight.shape.numel() == 1 and not x.weight.tensor().isnan()
    return condition if is_plain_number else condition | is_nan(x)


def exp(x: Tensor) -> Tensor:
    return x.network.unary("EXP", x)


def log(x: Tensor) -> Tensor:
    return x.network.unary("LOG", x)


def sqrt(x: Tensor) -> Tensor:
    return x.network.unary("SQRT", x)


def floor(x: Tensor) -> Tensor:
    return x.network.unary("FLOOR", x)


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, x.network.unary("CEIL", x), floor(x))


def activate(x: Tensor, kind: str, **parameters: float) -> Tensor:
    return x.network.add("activation", x, getattr(x.network.trt.ActivationType, kind), **parameters)


def never(x: Tensor) -> Tensor:
    """False, in the shape of ``x``."""
    flags = x.to(torch.bool)
    return flags & ~flags


def is_nan(x: Tensor) -> Tensor:
    return x.network.unary("ISNAN", x) if x.dtype.is_floating_point else never(x)


def is_inf(x: Tensor) -> Tensor:
    return x.network.unary("ISINF", x) if x.dtype.is_floating_point else never(x)


def is_finite(x: Tensor) -> Tensor:
    return abs(x) < math.inf if x.dtype.is_floating_point else ~never(x)


def is_negative(x: Tensor) -> Tensor:
    """The sign bit, which -0.0 has too. No layer can read that of a NaN."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else widened(x) < 0


def sign_bit(x: Tensor) -> Tensor:
    """As ``is_negative``, for where the sign of a NaN would show."""
    if x.weight:
        return x.map(torch.signbit)
    if x.dtype.is_floating_point:
        remedy = "Compare with zero instead, if the signs of NaN and -0.0 do not matter."
        raise Decline("TensorRT cannot read the sign of a NaN", remedy)
    return is_negative(x)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """A polynomial in ``x``. Its coefficients begin with the constant term."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def log1p(x: Tensor) -> Tensor:
    series = x * polynomial(x, [(-1) ** n / (n + 1) for n in range(7)])
    return where(abs(x) < SERIES_LIMIT, series, log(x + 1))


def expm1(x: Tensor) -> Tensor:
    series = x * polynomial(x, [1 / math.factorial(n + 1) for n in range(5)])
    return where(abs(x) < SERIES_LIMIT, series, exp(x) - 1)


def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    gap = where(x.equals(y), 0.0, abs(x - y))  # equal infinities have no difference
    return maximum(x, y) + log1p(exp(-gap))
