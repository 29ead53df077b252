"""Embeddings that are pooled over bags of ids."""

import torch
from torch import ops

from compiler.convert import shaping
from compiler.convert.families.accumulating import Load, accumulated, pooled
from compiler.convert.network import Network
from compiler.convert.ranking import count_at_most
from compiler.convert.registry import converter
from compiler.convert.shaping import size
from compiler.convert.tensor import Size, Tensor
from compiler.program.program import fake_of

aten = ops.aten
MODES = ("sum", "mean", "amax")


@converter(aten.embedding_bag, aten._embedding_bag.default)
@converter(aten._embedding_bag_forward_only.default)
def embedding_bag(
    net: Network,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Tensor | None]:
    """The other three results only serve the backward pass."""
    ids = shaping.flatten(ids)
    rows = shaping.gather(table, 0, ids)
    if weights is not None:
        rows = rows * shaping.unsqueeze(shaping.flatten(weights), 1)
    if padding_idx == -1 and "._" in str(net.node.target):
        padding_idx = None  # the inner ops' way to say that there is none
    width = None if padding_idx is not None else _width(offsets, ids, include_last_offset)
    if width:
        bags = shaping.reshape(rows, [-1, width, size(rows, 1)]).to(torch.float32)
        return [pooled(bags, ("SUM", "AVG", "MAX")[mode], 1), None, None, None]
    _require_offsets(offsets, size(ids, 0))
    count, starts = (fake_of(source).numel() for source in net.node.args[1:3])
    positions = shaping.arange(net, size(ids, 0))
    bag = count_at_most(offsets.to(torch.int64), positions, net.budget.span(starts).max) - 1
    if padding_idx is not None:
        bag = net.where(ids.equals(shaping.from_front(padding_idx, size(table, 0))), -1, bag)
    shape = [size(offsets, 0) - int(include_last_offset), size(table, 1)]
    empty = shaping.expand(net.tensor(0, table.dtype), shape)
    load = Load(net.result[0].numel(), starts, count, is_sorted=padding_idx is None)
    bags = accumulated(empty, 0, shaping.unsqueeze(bag, 1), rows, load, MODES[mode], False)
    return [bags, None, None, None]


def _width(offsets: Tensor, ids: Tensor, include_last_offset: bool) -> int | None:
    """The length of the bags, if it is known to be the same for all, as for a 2-D input."""
    if offsets.constant is None or ids.is_dynamic:
        return None
    ends = offsets.constant.tolist() + ([] if include_last_offset else [ids.shape[0]])
    widths = set(torch.tensor(ends).diff().tolist())
    return widths.pop() if len(widths) == 1 and (ends[0], ends[-1]) == (0, ids.shape[0]) else None


def _require_offsets(offsets: Tensor, count: Size) -> None:
    known = offsets.constant
    if known is not None and isinstance(count, int) and _are_offsets(known, count):
        return
    net = offsets.network
    places = shaping.arange(net, size(offsets, 0))
    previous = shaping.gather(offsets, 0, shaping.larger(places - 1, 0))
    holds = (offsets >= previous) & (offsets <= count) & ((places > 0) | offsets.equals(0))
    net.require(holds, "the offsets of embedding_bag must start at 0 and rise, within its ids")


def _are_offsets(known: torch.Tensor, count: int) -> bool:
    return bool((known.diff() >= 0).all() and (known <= count).all()) and not known[:1].any()
