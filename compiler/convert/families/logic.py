"""Logic on bools, and on the bits of integers, for which TensorRT has no layers."""

from functools import partial

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.numerics import minimum, operands, where, widened
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import reduce, unsqueeze
from compiler.convert.tensor import MAX_RANK, Operand, Tensor

aten = ops.aten


def _logical(operation: str, net: Network, x: Operand, y: Operand) -> Tensor:
    return net.binary(operation, net.tensor(x, torch.bool), net.tensor(y, torch.bool))


def _bitwise(operation: str, net: Network, x: Operand, y: Operand) -> Tensor:
    if net.dtype == torch.bool:
        return _logical(operation, net, x, y)
    first, second = operands(net, x, y)
    if operation == "AND" and isinstance(y, int) and _is_low_mask(y, first.dtype):
        return first % (y + 1)
    if max(first.rank, second.rank) == MAX_RANK:
        raise Decline(f"the bits need an axis of their own, past rank {MAX_RANK}", shape=True)
    places = [2**place for place in range(torch.iinfo(first.dtype).bits - 1)]
    bits = net.binary(operation, _bits(first, places), _bits(second, places))
    value = reduce(where(bits, net.constant(places, first.dtype), 0), "SUM", [-1])
    is_negative = net.binary(operation, _sign_bit(first), _sign_bit(second))
    return where(is_negative, value + torch.iinfo(first.dtype).min, value)


def _is_low_mask(number: int, dtype: torch.dtype) -> bool:
    return 0 <= number < torch.iinfo(dtype).max and number & (number + 1) == 0


def _sign_bit(x: Tensor) -> Tensor:
    return x.map(lambda tensor: tensor < 0) if x.weight else x < 0


def _bits(x: Tensor, places: list[int]) -> Tensor:
    return (unsqueeze(x, -1) // x.network.constant(places, x.dtype) % 2).equals(1)


for _name in ("and", "or", "xor"):
    converter(f"aten.logical_{_name}")(partial(_logical, _name.upper()))
    _python = "operator.xor" if _name == "xor" else f"operator.{_name}_"
    converter(f"aten.bitwise_{_name}", f"aten.__{_name}__", _python)(
        partial(_bitwise, _name.upper())
    )


@converter(aten.logical_not, "operator.not_", "torch.sym_not")
def logical_not(net: Network, x: Tensor) -> Tensor:
    return ~x.to(torch.bool)


@converter(aten.bitwise_not)
def bitwise_not(net: Network, x: Tensor) -> Tensor:
    return ~x if x.dtype == torch.bool else -1 - widened(x)


@converter(aten.bitwise_left_shift, "aten.__lshift__", "operator.lshift")
def shift_left(net: Network, x: Operand, y: Operand) -> Tensor:
    value, count = operands(net, x, y)
    limits = torch.iinfo(value.dtype)
    factors = [*(2**place for place in range(limits.bits - 1)), limits.min, 0]
    return value * _entry(factors, count)


@converter(aten.bitwise_right_shift, "aten.__rshift__", "operator.rshift")
def shift_right(net: Network, x: Operand, y: Operand) -> Tensor:
    value, count = operands(net, x, y)
    divisors = [2**place for place in range(torch.iinfo(value.dtype).bits - 1)]
    only_sign_stays = (count < 0) | (count > len(divisors) - 1)
    return where(only_sign_stays, -(value < 0).to(value.dtype), value // _entry(divisors, count))


def _entry(table: list[int], index: Tensor) -> Tensor:
    """The last entry also serves every index that is out of range."""
    net, last = index.network, len(table) - 1
    place = where(index < 0, last, minimum(index, last))
    return net.add("gather", net.constant(table, index.dtype), place, 0)
