"""trtviz's own converter for ``torch.roll``, from the public names. Sizes may be dynamic."""

from collections.abc import Sequence

import torch

from trtviz import Network, Size, Tensor, converter, shaping


@converter(torch.ops.aten.roll)
def roll(net: Network, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if not dims or not x.rank:  # torch then rolls the elements as one row
        return shaping.reshape(_rolled(net, shaping.flatten(x), shifts[0], 0), shaping.sizes(x))
    for shift, dim in zip(shifts, dims):
        x = _rolled(net, x, shift, dim)
    return x


def _rolled(net: Network, x: Tensor, shift: Size, dim: int) -> Tensor:
    length = shaping.size(x, dim)  # an int, or a tensor if it is dynamic
    period = shaping.larger(length, 1)  # an axis may be empty
    if not shaping.are_fixed([length, shift]):
        return shaping.gather(x, dim, (shaping.arange(net, length) - shift) % period)
    moved = shift % period
    if moved == 0:
        return x
    kept = length - moved
    tail, head = shaping.narrow(x, dim, kept, moved), shaping.narrow(x, dim, 0, kept)
    return shaping.concatenate([tail, head], dim)
