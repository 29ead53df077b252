"""Writing to a slice, a row or a diagonal: what an assignment through a view is lowered to."""

from torch import ops

from compiler.convert import shaping
from compiler.convert.families.indexing import Selection
from compiler.convert.families.scatter import put_at
from compiler.convert.families.slicing import span
from compiler.convert.families.strided import diagonal_span
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import axis_of, from_front, replaced, size, sizes
from compiler.convert.tensor import Size, Tensor

aten = ops.aten


@converter(aten.slice_scatter.default)
def slice_scatter(
    net: Network,
    x: Tensor,
    source: Tensor,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Tensor:
    axis, source = axis_of(dim, x.rank), source.to(x.dtype)
    first, count = span(size(x, axis), start, end, step)
    if step == 1 or count in (0, 1):
        return _spliced(x, source, axis, first, count)
    return put_at(x, Selection([axis], shaping.arange(net, count) * step + first), source)


@converter(aten.select_scatter.default)
def select_scatter(net: Network, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    axis = axis_of(dim, x.rank)
    row = shaping.unsqueeze(net.tensor(source, x.dtype, x.rank - 1), axis)
    return _spliced(x, row, axis, from_front(index, size(x, axis)), 1)


@converter(aten.diagonal_scatter.default)
def diagonal_scatter(
    net: Network, x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int
) -> Tensor:
    last = (axis_of(dim1, x.rank), axis_of(dim2, x.rank))
    order = [*(axis for axis in range(x.rank) if axis not in last), *last]
    start, count, step = diagonal_span(size(x, dim1), size(x, dim2), offset)
    chosen = Selection([x.rank - 2, x.rank - 1], shaping.arange(net, count) * step + start)
    result = put_at(shaping.permute(x, order), chosen, source.to(x.dtype))
    return shaping.unpermute(result, order)


def _spliced(x: Tensor, source: Tensor, axis: int, first: Size, count: Size) -> Tensor:
    if count == 0:
        return x
    rest = size(x, axis) - (first + count)
    before = [] if first == 0 else [shaping.narrow(x, axis, 0, first)]
    after = [] if rest == 0 else [shaping.narrow(x, axis, first + count, rest)]
    middle = shaping.expand(source, replaced(sizes(x), axis, count))
    return shaping.concatenate([*before, middle, *after], axis)
