"""Where a selection is only written back or summed, compute on every element and mask the result.

``x[mask] += y`` has a size that depends on data, which no engine can hold. Its result has none.
"""

import math
import operator
from typing import Any

import torch
from torch import fx, ops

from compiler.convert.extra_work import SELECTION_SPLIT, Budget, Cost, time_for
from compiler.lowering.passes.decompose.tracing import depends_on_data
from compiler.lowering.passes.mask_selections.selections import (
    SELECTIONS,
    Region,
    are_equal,
    mask_among,
    region_behind,
    selected_axis,
    selection_of,
)
from compiler.lowering.rewriting.building import cast, reshape, same_shape, tensor_fake
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.lowering.rewriting.symbols import substituted
from compiler.program.ops import arguments, base_name
from compiler.program.private_bounds import is_at_most
from compiler.program.program import Program, calls_of, fake_of, is_op, producer_of

aten = ops.aten
SEARCHES = (aten.where.default, aten.nonzero_numpy)
TOTALS = (aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim)
TOO_COSTLY = (
    "From timings on an H200, computing its values for the unselected elements too is estimated to "
    "cost more than it saves. Raise --max-extra-work to do so anyway."
)
NOT_APART = "Its values are not computed from each element that the same mask selects, by itself."


def mask_selections(program: Program) -> None:
    if not any(map(_mask_of, calls_of(program, *SEARCHES, *SELECTIONS))):
        return
    program.rewrite(_as_index_put, aten.masked_scatter.default)
    program.rewrite(_write_back, aten.index_put.default)
    program.rewrite(_total, *TOTALS)
    for node in calls_of(program, aten._assert_scalar):
        if _always_holds(node.args[0]):
            program.graph.erase_node(node)
    program.sweep()
    compute_sizes(program)


def _as_index_put(program: Program, node: fx.Node) -> fx.Node | None:
    """The two agree where there is exactly one value for each selected element."""
    x, mask, values = arguments(node).values()
    region = region_behind(values) if fake_of(values).dim() == 1 else None
    if (
        region
        and are_equal(region.mask, mask)
        and same_shape(fake_of(x).shape, fake_of(mask).shape)
    ):
        return program.add(aten.index_put.default, (x, [mask], values), {}, fake_of(node))
    return None


def _write_back(program: Program, node: fx.Node) -> fx.Node | None:
    x, indices, values, accumulate = arguments(node).values()
    if not (mask := mask_among(indices)) or depends_on_data(fake_of(x)):
        return None
    if not depends_on_data(fake_of(values)):
        args = x, [*[None] * mask.axis, mask.node], values, accumulate
        return None if indices == args[1] else program.add(node.target, args, {}, fake_of(node))  # type: ignore[arg-type]
    shape, region = fake_of(x).shape, region_behind(values)
    trailing, axis = len(shape) - mask.end, selected_axis(values)
    if region is None or axis is None or not are_equal(region.mask, mask.node):
        return program.leave(node, NOT_APART)
    if axis > mask.axis or fake_of(values).dim() != axis + 1 + trailing:
        return program.leave(node, NOT_APART)
    if not (dense := _for_every_element(program, region, node)):
        return None
    own = fake_of(values).shape
    spread = reshape(program, dense, [*own[:axis], *mask.shape, *own[axis + 1 :]])
    new = cast(program, spread, fake_of(x).dtype)
    if accumulate:
        new = program.add(aten.add.Tensor, (x, new), {}, fake_of(node))
    chosen = reshape(program, mask.node, [*mask.shape, *[1] * trailing])
    return program.add(aten.where.self, (chosen, new, x), {}, fake_of(node))


def _total(program: Program, node: fx.Node) -> fx.Node | None:
    given = arguments(node)
    values, result = given["self"], fake_of(node)
    if depends_on_data(result) or (axis := selected_axis(values)) is None:
        return None
    if not (region := region_behind(values)) or not (
        dense := _for_every_element(program, region, node)
    ):
        return None
    shape, is_mean = fake_of(dense).shape, base_name(node.target) == "mean"
    chosen = reshape(program, region.mask, [shape[axis], *[1] * (len(shape) - axis - 1)])
    # The mean of halves may fit where their sum does not.
    wide = torch.promote_types(result.dtype, torch.float32) if is_mean else result.dtype
    dense, zero = cast(program, dense, wide), program.constant(torch.zeros((), dtype=wide))
    terms = program.add(aten.where.self, (chosen, dense, zero), {}, fake_of(dense))
    dims = [dim % len(shape) for dim in given.get("dim") or range(len(shape))]
    args, fake = (
        (terms, dims, given.get("keepdim", False)),
        tensor_fake(program, wide, result.shape),
    )
    total = program.add(aten.sum.dim_IntList, args, {"dtype": wide}, fake)
    if not is_mean:
        return total
    count = program.add(aten.sum.default, (chosen,), {}, tensor_fake(program, torch.int64, []))
    others = math.prod(shape[dim] for dim in dims if dim != axis)
    count = program.add(aten.mul.Tensor, (count, others), {}, fake_of(count))
    return cast(program, program.add(aten.div.Tensor, (total, count), {}, fake), result.dtype)


def _for_every_element(program: Program, region: Region, reader: fx.Node) -> fx.Node | None:
    """A copy of the region in which all is selected. None if that would cost too much."""
    everything = fake_of(region.mask).numel()
    fakes = {}
    for node in region.nodes:
        symbol = str(fake_of(node).shape[selected_axis(node)])
        fakes[node] = substituted(program, fake_of(node), {symbol: everything})
    if not _is_affordable(program, fakes):
        return program.leave(reader, TOO_COSTLY)
    copies: dict[fx.Node, fx.Node] = {}
    for node, fake in fakes.items():
        with program.rewriting(node), program.graph.inserting_before(reader):
            if selection_of(node):
                copies[node] = reshape(program, node.all_input_nodes[0], fake.shape)
            else:
                args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: copies.get(x, x))
                copies[node] = program.add(node.target, args, dict(kwargs), fake)  # type: ignore[arg-type]
    return copies[region.nodes[-1]]


def _is_affordable(program: Program, fakes: dict[fx.Node, Any]) -> bool:
    """At worst nothing is selected. Only products count: the op reads all of its tensor anyway."""
    layers = {node: fake for node, fake in fakes.items() if is_op(node, aten.linear)}
    products = [fake.numel() * fake_of(node.args[0]).shape[-1] for node, fake in layers.items()]

    def cost(*counts: int) -> Cost:
        pairs = zip(counts, layers.values())
        return Cost(sum(time_for(products=n, itemsize=fake.element_size()) for n, fake in pairs))

    budget = Budget.of(program)
    return not budget.excess(budget.estimate(cost, *products), SELECTION_SPLIT)


def _mask_of(node: fx.Node) -> fx.Node | None:
    """The mask whose count of true elements gives the node its data-dependent size."""
    if is_op(search := producer_of(node), *SEARCHES):
        return search.all_input_nodes[0]
    mask = selection_of(node)
    return mask.node if mask else None


def _counted_mask(size: Any) -> fx.Node | None:
    if not is_op(size, aten.sym_size.int) or not depends_on_data(fake_of(size)):
        return None
    return _mask_of(size.args[0])


def _always_holds(condition: Any) -> bool:
    """Export asserts the range of each selection's size, and that sizes which must agree do."""
    if not is_op(condition, operator.ge, operator.le, operator.eq):
        return False
    size, other = condition.args
    if not (mask := _counted_mask(size)):
        return False
    if condition.target is operator.eq:
        return bool((second := _counted_mask(other)) and are_equal(mask, second))
    if condition.target is operator.ge:
        return isinstance(other, int) and other <= 0
    most = fake_of(mask).numel()
    return (
        is_at_most(most, other) if isinstance(other, int) else same_shape([most], [fake_of(other)])
    )
