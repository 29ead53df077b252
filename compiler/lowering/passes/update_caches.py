"""Where the model writes new positions of a key-value cache and then reads it, copy none of it.

``write_in_place`` has left two things: a changed copy for the readers, and a write as the call
ends. Both become one ``trtviz.update_cache``, which TensorRT's cache layer runs where the cache
lies. That layer writes only consecutive positions.
"""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache as memoized
from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.passes.write_in_place import writes_of
from compiler.lowering.rewriting.building import same_shape
from compiler.lowering.rewriting.cache_attention import prepare_attention
from compiler.program.cache_update import AXIS, RANK, UPDATE_CACHE, is_only_reader
from compiler.program.fakes import size_of
from compiler.program.ops import arguments, op_name
from compiler.program.private import same_size
from compiler.program.private_bounds import is_at_most
from compiler.program.program import (
    Program,
    calls_of,
    fake_of,
    is_op,
    origin_of,
    signature,
    weight_of,
)
from compiler.program.weights import WeightsMissing

aten = ops.aten
WRITES = (aten.index_copy.default, aten.index_put.default, aten.slice_scatter.default)
ON_POSITIONS = (aten.add, aten.sub, aten.select, aten.reshape, aten.full, aten.lt, aten.where)
"""The ops by which each layer of a model may work out the same start for itself."""
LAYOUT = "TensorRT's cache layer takes only [batch, heads, positions, width], of a fixed length."
SCATTERED = (
    "Its positions may not be consecutive. Write one position in each call, or pass "
    "torch.arange(count) + start to index_copy_."
)


class Unfit(Exception):
    """Why a write cannot be done by the cache layer."""


def update_caches(program: Program) -> None:
    written = program.output.kwargs
    for cache in [node for node in program.placeholders if node.name in written]:
        for node in [user for user in cache.users if user.target in WRITES]:
            try:
                _rewrite(program, cache, node)
            except Unfit as reason:
                program.leave(node, str(reason))
    _check_once(program)
    prepare_attention(program)


def _check_once(program: Program) -> None:
    """Of the writes to equal positions of equally long caches, only the first checks them.

    Otherwise each engine of a split model would spend two kernels on the same check.
    """

    @memoized
    def formula(node: fx.Node) -> Hashable:
        fake = fake_of(node)
        if not (isinstance(fake, torch.Tensor) and same_size(fake.numel(), 1)):
            return node
        if weight := weight_of(node):
            with suppress(WeightsMissing):
                return fake.dtype, fake.dim(), weight.tensor().item()
        if is_op(node, *ON_POSITIONS):
            return node.target, signature((node.args, tuple(node.kwargs.items())), formula)
        return node

    checked = set[Hashable]()
    for node in calls_of(program, UPDATE_CACHE):
        cache, start, source = map(arguments(node).get, ("self", "start", "source"))
        write = formula(start), *(size_of(fake_of(x).shape[AXIS]) for x in (cache, source))
        if write in checked:
            node.kwargs = {"check": False}
        checked.add(write)


def _rewrite(program: Program, cache: fx.Node, node: fx.Node) -> None:
    fake, update = fake_of(cache), program.output.kwargs[cache.name]
    if not is_only_reader(node, cache):
        raise Unfit("The model also reads the values from before the write.")
    if node.args[0] is not cache or not (update is node or _is_same_write(update, node)):
        raise Unfit("The model writes to it more than once in a call.")
    if fake.dim() != RANK or not isinstance(fake.shape[AXIS], int) or not fake.shape[AXIS]:
        raise Unfit(LAYOUT)
    if fake.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise Unfit("TensorRT's cache layer takes only float32, float16 and bfloat16.")
    with program.rewriting(node):
        start, source = _start_and_source(program, node)
        updated = program.add(UPDATE_CACHE, (cache, start, source), {}, fake_of(node))
        origin = origin_of(updated)  # so that excluding the op that it was still excludes it
        updated.meta["origin"] = origin._replace(ops=(*origin.ops, op_name(node.target)))
        program.output.kwargs = {**program.output.kwargs, cache.name: node}
        program.replace(node, updated)
    program.sweep()


def _is_same_write(update: Any, node: fx.Node) -> bool:
    return _as_tuples(update) == _as_tuples(writes_of(node))


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _start_and_source(program: Program, node: fx.Node) -> tuple[fx.Node, fx.Node]:
    given = arguments(node)
    source = given.get("source") or given.get("values") or given["src"]
    whole, part = fake_of(node), fake_of(source)
    others = [axis for axis in range(RANK) if axis != AXIS]
    if part.dim() != RANK or part.dtype != whole.dtype or _axis_of(given) != AXIS:
        raise Unfit(LAYOUT)
    if not same_shape(*([fake.shape[axis] for axis in others] for fake in (whole, part))):
        raise Unfit(LAYOUT)
    if node.target is aten.slice_scatter.default:
        return _slice_start(program, given["start"] or 0, given["step"]), source
    if node.target is aten.index_copy.default:
        return _first_position(program, given["index"]), source
    index = given["indices"][AXIS]
    if given["accumulate"] or not _is_single(index) or not same_size(part.shape[AXIS], 1):
        raise Unfit(SCATTERED)
    return _from_front(program, index, whole.shape[AXIS]), source


def _axis_of(given: dict[str, Any]) -> int | None:
    if "dim" in given:
        return given["dim"] % RANK
    axes = [axis for axis, index in enumerate(given["indices"]) if index is not None]
    return axes[0] if len(axes) == 1 else None


def _slice_start(program: Program, start: Any, step: Any) -> fx.Node:
    if step != 1 or not is_at_most(-fake_of(start), 0):
        raise Unfit(SCATTERED)
    return _as_tensor(program, start)


def _first_position(program: Program, index: fx.Node) -> fx.Node:
    if _is_single(index):
        return index
    if is_op(index, aten.arange.default, aten.arange.start):
        return _as_tensor(program, arguments(index).get("start", 0))
    if _counts_from_zero(index):
        return _as_tensor(program, 0)
    if is_op(index, aten.add.Tensor) and arguments(index)["alpha"] == 1:
        for counting, start in (index.args[:2], index.args[1::-1]):
            is_number = not isinstance(fake_of(start), torch.Tensor)
            if _counts_from_zero(counting) and (is_number or _is_single(start)):
                return _as_tensor(program, start)
    raise Unfit(SCATTERED)


def _counts_from_zero(node: Any) -> bool:
    if weight := weight_of(node):
        values = weight.tensor()
        return values.tolist() == list(range(values.numel()))
    return is_op(node, aten.arange.default)


def _is_single(index: Any) -> bool:
    fake = fake_of(index)
    is_integer = fake.dtype in (torch.int32, torch.int64)
    return is_integer and fake.dim() <= 1 and same_size(fake.numel(), 1)


def _as_tensor(program: Program, start: Any) -> fx.Node:
    if isinstance(fake_of(start), torch.Tensor):
        return start
    if isinstance(start, int):
        return program.constant(torch.tensor(start))
    return program.call(aten.full.default, [], start, dtype=torch.int64)


def _from_front(program: Program, index: fx.Node, length: int) -> fx.Node:
    """An assignment counts a negative position from the end."""
    is_negative = program.call(aten.lt.Scalar, index, 0)
    wrapped = program.call(aten.add.Tensor, index, length)
    return program.call(aten.where.self, is_negative, wrapped, index)
