"""Finding values among others."""

from torch import ops

from compiler.convert.families.reduction import reduce
from compiler.convert.network import Network, promoted
from compiler.convert.numerics import minimum, operands, where, widened
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import expand, product, reshape, size, sizes, unsqueeze
from compiler.convert.tensor import Operand, Tensor
from compiler.program.ops import arguments
from compiler.program.private_bounds import powers_below
from compiler.program.program import fake_of

aten = ops.aten

MOST_CHOICES = 4096
"""``isin`` compares every pair, which costs too much beyond this."""


@converter(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    net: Network,
    edges: Tensor,
    x: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search, unrolled for the longest that the edges can be."""
    edges, values = operands(net, edges, x, dtype=promoted(edges, x))
    edges = edges if sorter is None else _edge_at(edges, sorter)
    below, length = expand(net.constant(0), sizes(values)), size(edges, -1)
    source = arguments(net.node).get("boundaries", net.node.args[0])
    for step in reversed(powers_below(fake_of(source).shape[-1] + 1, 2)):
        tried = minimum(below + step, length)
        edge = _edge_at(edges, tried - 1)
        is_above = (edge > values) if right or side == "right" else (edge >= values)
        below = where(is_above, below, tried)
    return below


def _edge_at(edges: Tensor, index: Tensor) -> Tensor:
    net = edges.network
    if edges.rank == 1:
        return net.add("gather", edges, index, 0)
    return net.add("gather_v2", edges, index, net.trt.GatherMode.ELEMENT, axis=edges.rank - 1)


@converter(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(net: Network, x: Operand, edges: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(net, edges, x, out_int32=out_int32, right=right)


@converter(aten.isin)
def isin(
    net: Network, x: Operand, choices: Operand, *, assume_unique: bool, invert: bool
) -> Tensor:
    values, wanted = operands(net, x, choices, dtype=promoted(x, choices))
    count = product(sizes(wanted))
    if isinstance(count, int) and count > MOST_CHOICES:
        raise Decline(f"it would compare each element with {count} others", shape=True)
    matches = unsqueeze(values, -1).equals(reshape(wanted, [count]))
    is_found = reduce(widened(matches), "MAX", -1) > 0
    return ~is_found if invert else is_found
