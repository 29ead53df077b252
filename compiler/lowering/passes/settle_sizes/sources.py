"""The ops whose sizes or numbers come from data, and what each becomes if that data is known."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.convert.checks.bounds import Bounds, Prover
from compiler.lowering.passes.decompose.tracing import depends_on_data
from compiler.lowering.passes.settle_sizes.numbers import KnownValues
from compiler.lowering.rewriting.building import expand, reshape, same_shape, tensor_fake
from compiler.lowering.rewriting.constants import HUGE
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, Replacement, fake_of

aten = ops.aten
MASKS = (torch.bool, torch.uint8)
_SEARCHES = "nonzero nonzero_numpy argwhere unique_consecutive unique_dim _unique _unique2 bincount"
SEARCHES = _SEARCHES.split()


class Settled(NamedTuple):
    fake: Any
    """What the node really gives. For a number, it may be the number itself."""
    build: Callable[[], Replacement]


def settle(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    name, sources = base_name(node.target), node.all_input_nodes
    if _searches(node) and all(map(known.is_constant, sources)):
        return _computed(program, known, node)
    rule = RULES.get(name)
    if rule is None or depends_on_data([fake_of(source) for source in sources]):
        return None
    return rule(program, known, node)


def _searches(node: fx.Node) -> bool:
    return base_name(node.target) in SEARCHES or node.target is aten.where.default


def _computed(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    args, kwargs = fx.map_arg((node.args, node.kwargs), known.tensor)
    try:
        result = node.target(*args, **kwargs)  # type: ignore[operator]
    except RuntimeError:  # then it is left to fail in the run, as in eager
        return None
    if isinstance(result, torch.Tensor):
        return Settled(result, lambda: program.constant(result))
    return Settled(result, lambda: [program.constant(item) for item in result])


def _item(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    number = known.number(node.all_input_nodes[0])
    if number is None or (isinstance(number, float) and not math.isfinite(number)):
        return None
    return Settled(number, lambda: program.add(torch.sym_int, (number,), {}, number))


def _repeats(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    given = arguments(node)
    if node.target is aten.repeat_interleave.self_int:
        return None
    x, counts, dim = given.get("self"), given["repeats"], given.get("dim")
    if x is None:
        total = _total(known, counts, fake_of(node).shape[0])
        fake = None if total is None else tensor_fake(program, fake_of(node).dtype, [total])
        return None if fake is None else Settled(fake, lambda: _indices(program, counts, total))
    shape = [fake_of(x).numel()] if dim is None else list(fake_of(x).shape)
    if not shape:
        return None
    axis = (dim or 0) % len(shape)
    is_single = all(isinstance(n, int) and n == 1 for n in fake_of(counts).shape)
    count = known.number(counts) if is_single else None
    if isinstance(count, int) and count < 0:
        return None
    claimed = fake_of(node).shape[axis]
    total = _total(known, counts, claimed) if count is None else shape[axis] * count
    if count is not None and not depends_on_data(claimed) and not same_shape([total], [claimed]):
        count, total = None, claimed
    if total is None:
        return None
    fake = tensor_fake(program, fake_of(x).dtype, [*shape[:axis], total, *shape[axis + 1 :]])

    def build() -> fx.Node:
        if count is not None:
            return program.add(aten.repeat_interleave.self_int, (x, count, dim), {}, fake)
        indices = _indices(program, expand(program, counts, [shape[axis]]), total)
        args = reshape(program, x, shape), axis, indices
        return program.add(aten.index_select.default, args, {}, fake)

    return Settled(fake, build)


def _total(known: KnownValues, counts: fx.Node, claimed: Any) -> Any:
    """A size that ``output_size`` or ``torch._check`` gave is taken on trust: the run checks it."""
    if not depends_on_data(claimed):
        return claimed
    if not known.is_constant(counts) or (known.tensor(counts) < 0).any():
        return None
    return int(known.tensor(counts).sum())


def _indices(program: Program, counts: fx.Node, total: Any) -> fx.Node:
    fake = tensor_fake(program, fake_of(counts).dtype, [total])
    return program.add(aten.repeat_interleave.Tensor, (counts,), {"output_size": total}, fake)


def _index(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    x, indices = arguments(node).values()
    masks = [index for index in indices if index is not None and fake_of(index).dtype in MASKS]
    if not masks or not all(known.is_constant(m) and fake_of(m).dim() for m in masks):
        return None
    places = {mask: known.tensor(mask).nonzero() for mask in masks}
    counts = {len(found) for found in places.values()}
    unknown = [size for size in fake_of(node).shape if depends_on_data(size)]
    if len(counts) != 1 or len(unknown) != 1 or max(counts) > HUGE:
        return None
    shape = [max(counts) if depends_on_data(size) else size for size in fake_of(node).shape]
    fake = tensor_fake(program, fake_of(node).dtype, shape)

    def spelled(index: fx.Node | None) -> list[fx.Node | None]:
        return list(map(program.constant, places[index].unbind(1))) if index in places else [index]

    def build() -> fx.Node:
        integers = [part for index in indices for part in spelled(index)]
        return program.add(aten.index.Tensor, (x, integers), {}, fake)

    return Settled(fake, build)


def _masked_select(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    x, mask = arguments(node).values()
    if not known.is_constant(mask) or not all(isinstance(n, int) for n in fake_of(x).shape):
        return None
    shape = torch.broadcast_shapes(fake_of(x).shape, fake_of(mask).shape)
    places = known.tensor(mask).expand(shape).flatten().nonzero()[:, 0]
    fake = tensor_fake(program, fake_of(node).dtype, places.shape)

    def build() -> fx.Node:
        args = expand(program, x, shape), program.constant(places)
        return program.add(aten.take.default, args, {}, fake)

    return Settled(fake, build)


def _bincount(program: Program, known: KnownValues, node: fx.Node) -> Settled | None:
    """Indices that cannot reach ``minlength``, as from a router's ``topk``, leave that the size."""
    ids, weights, length = arguments(node).values()
    dtype = fake_of(node).dtype
    if not isinstance(length, int) or (weights is not None and fake_of(weights).dtype != dtype):
        return None
    is_index = fake_of(ids).dtype in (torch.int32, torch.int64)
    if not (is_index and Prover(set(program.ops)).bounds(ids).is_within(Bounds(0, length - 1))):
        return None
    fake = tensor_fake(program, dtype, [length])

    def build() -> fx.Node:
        zeros = program.constant(torch.zeros(length, dtype=dtype))
        one = program.constant(torch.ones(1, dtype=dtype))
        terms = weights or expand(program, one, fake_of(ids).shape)
        return program.add(aten.index_add.default, (zeros, 0, ids, terms), {}, fake)

    return Settled(fake, build)


RULES: dict[str, Callable[[Program, KnownValues, fx.Node], Settled | None]] = {
    "item": _item,
    "_local_scalar_dense": _item,
    "repeat_interleave": _repeats,
    "index": _index,
    "masked_select": _masked_select,
    "bincount": _bincount,
}
SOURCES = frozenset([*RULES, *SEARCHES, "where"])
