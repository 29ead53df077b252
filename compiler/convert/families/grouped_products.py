"""The product of a mixture of experts: each run of rows has a matrix of its own."""

from functools import partial

import torch

from compiler.convert import shaping
from compiler.convert.extra_work import LIBRARY_SPLIT, Cost, time_for
from compiler.convert.families.matrix import multiply
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import arange, gather, size, unsqueeze
from compiler.convert.tensor import Tensor
from compiler.program.grouped_product import GROUPED_PRODUCT
from compiler.program.program import fake_of

DETOUR = (
    "TensorRT has no grouped product, so it would run every expert on each row, or copy an "
    "expert's weights for each row"
)


@converter(GROUPED_PRODUCT)
def grouped_product(net: Network, x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    if matrices.is_dynamic or not matrices.shape[0]:
        raise Decline("the number or the size of its matrices is not fixed", shape=True)
    rows, budget = fake_of(net.node.args[0]).shape[0], net.budget
    count, depth, width = matrices.shape
    estimates = {
        way: budget.estimate(partial(cost, count, depth, width, x.dtype.itemsize), rows)
        for way, cost in ((_by_all, _cost_of_all), (_by_copies, _cost_of_copies))
    }
    way = min(estimates, key=lambda way: estimates[way].bulk)
    budget.spend(estimates[way], LIBRARY_SPLIT, DETOUR)
    ends = ends.to(torch.int64)
    _require_in_order(ends, size(x, 0))
    has_ended = ~(unsqueeze(arange(net, size(x, 0)), 1) < ends)
    groups = shaping.reduce(has_ended.to(torch.int32), "SUM", [1]).to(torch.int64)
    product = way(x, matrices, net.binary("MIN", groups, count - 1))
    return net.where(unsqueeze(groups, 1) < count, product, 0)


def _require_in_order(ends: Tensor, rows: Tensor | int) -> None:
    net = ends.network
    previous = gather(ends, 0, shaping.larger(arange(net, size(ends, 0)) - 1, 0))
    message = "the offsets of a grouped product must rise from 0, within its rows"
    net.require((ends >= previous) & (ends >= 0) & (ends <= rows), message)


def _by_all(x: Tensor, matrices: Tensor, groups: Tensor) -> Tensor:
    """One wide product, and a gather. A mask would let another expert's overflow through as NaN."""
    count, depth, width = matrices.shape
    stacked = shaping.reshape(shaping.permute(matrices, [0, 2, 1]), [count * width, depth])
    every = shaping.reshape(multiply(x, stacked, transposed=True), [size(x, 0) * count, width])
    return gather(every, 0, arange(x.network, size(x, 0)) * count + groups)


def _cost_of_all(count: int, depth: int, width: int, itemsize: int, rows: int) -> Cost:
    unchosen = max(count - rows, 0) * depth * width * itemsize
    results = 2 * rows * count * width * itemsize
    products = rows * (count - 1) * depth * width
    return Cost(time_for(results, unchosen, products, itemsize), unchosen + results, products)


def _by_copies(x: Tensor, matrices: Tensor, groups: Tensor) -> Tensor:
    """For few rows and many experts, as in decoding."""
    return shaping.squeeze(multiply(unsqueeze(x, 1), gather(matrices, 0, groups)), [1])


def _cost_of_copies(count: int, depth: int, width: int, itemsize: int, rows: int) -> Cost:
    """Each copy is read, written and read again, where the op reads each chosen matrix once."""
    copied = (3 * rows - min(rows, count)) * depth * width * itemsize
    return Cost(time_for(weights=copied), copied)
