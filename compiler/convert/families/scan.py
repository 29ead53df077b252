"""Running totals along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import ops
from torch.types import IntLikeType

from compiler.convert.families.reduction import positions
from compiler.convert.network import Network
from compiler.convert.numerics import is_nan, log_add_exp, maximum, precise, where, widened
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import arange, axis_of, expand, gather, size, sizes
from compiler.convert.tensor import Tensor
from compiler.program.private_bounds import is_at_most
from compiler.program.program import fake_of

aten = ops.aten

MOST_ROUNDS = 20
"""With 31, the builder was seen to run for minutes without finishing."""
Combine = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]


@converter(aten.cumsum.default)
def cumsum(net: Network, x: Tensor, dim: int, *, dtype: Any) -> Tensor:
    x = precise(x.to(net.dtype))
    if not x.rank:
        return x
    axis = net.constant(axis_of(dim, x.rank), torch.int32)
    return net.add("cumulative", x, axis, net.trt.CumulativeOperation.SUM, False, False)


@converter(aten.cumprod.default)
def cumprod(net: Network, x: Tensor, dim: int, *, dtype: Any) -> Tensor:
    return _scan([precise(x.to(net.dtype))], dim, lambda early, late: [early[0] * late[0]])[0]


@converter(aten.logcumsumexp.default, aten._logcumsumexp)
def logcumsumexp(net: Network, x: Tensor, dim: int) -> Tensor:
    return _scan([precise(x)], dim, lambda early, late: [log_add_exp(early[0], late[0])])[0]


@converter(aten.cummax.default)
def cummax(net: Network, x: Tensor, dim: int) -> Sequence[Tensor]:
    return _running_extreme(widened(x), dim, lambda early, late: late >= early)


@converter(aten.cummin.default)
def cummin(net: Network, x: Tensor, dim: int) -> Sequence[Tensor]:
    return _running_extreme(widened(x), dim, lambda early, late: late <= early)


def _running_extreme(
    x: Tensor, dim: int, replaces: Callable[[Tensor, Tensor], Tensor]
) -> Sequence[Tensor]:
    def combine(early: Sequence[Tensor], late: Sequence[Tensor]) -> list[Tensor]:
        is_later = replaces(early[0], late[0]) | is_nan(late[0])
        return [where(is_later, new, old) for old, new in zip(early, late)]

    places = expand(positions(x, dim), sizes(x)) if x.rank else x.network.constant(0)
    return _scan([x, places], dim, combine)


def _scan(state: Sequence[Tensor], dim: int, combine: Combine) -> Sequence[Tensor]:
    """TensorRT only has sums. Here each round combines elements twice as far apart as the last."""
    x, net = state[0], state[0].network
    if not x.rank:
        return state
    index, place = arange(net, size(x, dim)), positions(x, dim)
    for distance in doublings(fake_of(net.node.args[0]).shape[dim] - 1):
        source = maximum(index - distance, 0)
        earlier = [gather(part, dim, source) for part in state]
        combined = combine(earlier, state)
        state = [where(place < distance, old, new) for old, new in zip(state, combined)]
    return state


def doublings(length: IntLikeType) -> list[int]:
    """The powers of two up to the largest that ``length`` can be: one for each round of layers."""
    for count in range(MOST_ROUNDS + 1):
        if is_at_most(length, 2**count - 1):
            return [2**power for power in range(count)]
    raise Decline(
        f"it is unrolled for the length of an axis, which may pass {2**MOST_ROUNDS:,}",
        "If the axis is dynamic, export it with a max.",
        shape=True,
    )
