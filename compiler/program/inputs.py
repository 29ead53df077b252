"""The inputs that a model is run on: the archive's, or else made-up ones."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from compiler.base.errors import InputError, first_line
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.ranges import resolve_ranges
from compiler.graph.snapshot import Node, Ref, Snapshot
from compiler.program.cache_update import AXIS
from compiler.program.contract import InputContract
from compiler.program.pickles import MAX_PICKLE_BYTES, NeedsTrust, unpickled
from compiler.program.repeated_writes import SCATTERS
from compiler.program.trees import flatten_call
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED, Exported

MADE_UP = "The inputs are made up, because {}. Pass --inputs FILE for real ones."
LOOKUPS = {
    *("embedding", "embedding_bag", "one_hot", "index", "index_select", "gather", "take"),
    *("take_along_dim", "index_put", "index_add", "index_copy", "index_fill", "scatter"),
    *("scatter_add", "scatter_reduce", "nll_loss", "nll_loss_nd", "cross_entropy_loss"),
    "update_cache",
}
DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}
SEARCH_LIMIT = 64


class Inputs(NamedTuple):
    values: list[Any]
    warning: str = ""
    """Says so, if the values are made up."""


def example_inputs(archive: Archive, exported: Exported, trust: bool = False) -> Inputs:
    member = f"data/sample_inputs/{archive.program}.pt"
    found = archive.member(member)
    if found is None or not found.file_size:
        return Inputs(made_up_inputs(exported), MADE_UP.format("the file has none"))
    try:
        saved = unpickled(io.BytesIO(archive.read_bounded(member, MAX_PICKLE_BYTES)), trust)
        return Inputs(flattened(saved, exported))
    except NeedsTrust as error:
        cause = f"the file's own are {error}, which only --trust loads"
    except InputError as error:
        if not archive.is_intact():
            raise
        cause = f"the file's own cannot be used ({str(error).partition('. ')[0].rstrip('.')})"
    return Inputs(made_up_inputs(exported), MADE_UP.format(cause))


def made_up_inputs(exported: Exported, sizes: Mapping[str, int] | None = None) -> list[Any]:
    """Seeded values of the right shapes, with indices inside their tables."""
    sizes = sizes or {name: span.opt for name, span in resolve_ranges(exported.symbols).items()}
    generator, snapshot = torch.Generator().manual_seed(0), exported.snapshot
    inputs = [node for node in snapshot.nodes if node.kind == "input"]
    try:
        return [_laid_out(_made_up(snapshot, n, sizes, generator), n, sizes) for n in inputs]
    except (*MALFORMED, RuntimeError) as error:
        raise InputError(
            f"Cannot make up inputs ({first_line(error)[:120]}). Give real ones: --inputs FILE to "
            "test on, and --calibration FILE for what compiling measures."
        ) from error


def resembling(made_up: Any, example: Any) -> Any:
    """Made-up floats, moved into the range of the example's, which the model may rely on."""
    if not (isinstance(example, torch.Tensor) and example.is_floating_point()):
        return made_up
    real = example.double()
    real = real[real.isfinite()]
    if not real.any():
        return made_up
    low, high = real.aminmax()
    scaled = made_up.double() * real.std(correction=0) + real.mean()
    # Folded back at the ends: clamping would make many equal, and so make ties.
    folded = high - ((scaled - low) % (2 * (high - low)) - (high - low)).abs()
    return made_up.copy_(folded if high > low else scaled)


def flattened(saved: Any, exported: Exported) -> list[Any]:
    """One call's flat inputs, from any of the forms in which it may be saved."""
    problems = []
    for args, kwargs in _readings(saved):
        try:
            return flat_checked(flatten_call(exported.signature, args, kwargs), exported)
        except InputError as error:
            problems.append(error)
    raise problems[0]


def _readings(saved: Any) -> Iterator[tuple[Any, Any]]:
    """``saved`` may be ``(args, kwargs)``, a sequence of arguments, a dict of them, or one."""
    match saved:
        case [tuple() | list() as args, Mapping() as kwargs]:
            yield args, kwargs
    if isinstance(saved, tuple | list):
        yield saved, {}
    if isinstance(saved, Mapping):
        yield (), saved
    yield (saved,), {}


def flat_checked(values: list[Any], exported: Exported) -> list[Any]:
    if any(isinstance(value, torch.Tensor) and value.is_meta for value in values):
        raise InputError("They are on the meta device, and hold no data.")
    try:
        InputContract(exported.snapshot, exported.signature).check(values)
    except (*MALFORMED, RuntimeError) as error:
        raise InputError(f"They are not of the model's types: {first_line(error)}.") from error
    return [value.detach() if isinstance(value, torch.Tensor) else value for value in values]


def _laid_out(value: Any, node: Node, sizes: Mapping[str, int]) -> Any:
    """With its axes in the exported order in memory, on which a later ``view`` can depend."""
    if not node.value.strides:
        return value
    # A slice of a larger tensor has strides in that tensor's sizes, which no input has.
    unknown = (name for stride in node.value.strides for name in symbols_in(str(stride)))
    sizes = {**dict.fromkeys(unknown, max(value.shape) + 1), **sizes}
    strides = [int(evaluate(stride, sizes)) for stride in node.value.strides]
    like = torch.empty_strided(value.shape, strides, dtype=value.dtype, device="meta")
    return torch.empty_like(like, device="cpu").copy_(value)


def _made_up(
    snapshot: Snapshot, node: Node, sizes: Mapping[str, int], random: torch.Generator
) -> Any:
    if node.value.kind != "tensor":
        return node.args[0] if node.args else evaluate(node.value.expression or 0, sizes)
    dtype = getattr(torch, node.value.dtype)
    shape = [int(evaluate(size, sizes)) for size in node.value.shape]
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=random).to(dtype)
    users = [snapshot[name] for name in snapshot.users[node.name]]
    divides = any(u.short_op in DIVISIONS and u.args[1:2] == (Ref(node.name),) for u in users)
    if "mask" in node.name or divides:
        return torch.ones(shape, dtype=dtype)
    if (count := _count_of_bagged(snapshot, node, sizes)) is not None:
        return torch.linspace(0, count, shape[0], dtype=torch.float64).round().to(dtype)
    limit = 2 if dtype == torch.bool else index_limit(snapshot, node, sizes)
    limit = min(limit, 127 if dtype.itemsize == 1 else torch.iinfo(dtype).max)
    if any(use.short_op.strip("_") in SCATTERS for _, use in _uses(snapshot, node)):
        return _distinct(limit, shape, random).to(dtype)
    return torch.randint(limit, shape, generator=random).to(dtype)


def _count_of_bagged(snapshot: Snapshot, node: Node, sizes: Mapping[str, int]) -> int | None:
    """What the last offset must be, if these are offsets with ``include_last_offset``."""
    for user in map(snapshot.__getitem__, snapshot.users[node.name]):
        if _gives_offsets(node, user) and user.args[7:8] == (True,):
            indices: Any = user.args[1]
            with suppress(KeyError):  # their count depends on the data
                return int(evaluate(snapshot[indices.name].value.shape[0], sizes))
    return None


def _distinct(limit: int, shape: list[int], random: torch.Generator) -> torch.Tensor:
    """As far as there are enough: of two writes to one place, a GPU may keep either."""
    order = torch.randperm(limit, generator=random)
    return order[torch.arange(math.prod(shape)) % limit].reshape(shape)


def index_limit(snapshot: Snapshot, start: Node, sizes: Mapping[str, int]) -> int:
    """The size of the smallest table that the integer input is found to index; else 2."""
    limits = []
    for node, user in _uses(snapshot, start):
        if _gives_offsets(node, user):
            limits.append(1)  # offsets start at 0 and never fall
        elif _indexes(node, user):
            limits.append(_table_size(snapshot, node, user, sizes))
        elif user.short_op in ("add", "mul", "cumsum", "sum"):
            limits.append(2)  # it grows on its way to the table
    return max(min(limits, default=2), 1)


def _uses(snapshot: Snapshot, start: Node) -> Iterator[tuple[Node, Node]]:
    """Each step on the way from an integer input to its lookups, as an operand and its user."""
    reached = [start]
    for node in reached:
        for user in map(snapshot.__getitem__, snapshot.users[node.name]):
            if _indexes(node, user):
                yield node, user
            elif user.value.dtype.startswith("int") and len(reached) < SEARCH_LIMIT:
                yield node, user
                reached.append(user)


def _gives_offsets(node: Node, user: Node) -> bool:
    return user.short_op.strip("_") == "embedding_bag" and user.args[2:3] == (Ref(node.name),)


def _indexes(node: Node, user: Node) -> bool:
    op = user.short_op.strip("_")
    return op in LOOKUPS and (user.inputs[0] != node.name or op == "one_hot")


def _table_size(snapshot: Snapshot, index: Node, lookup: Node, sizes: Mapping[str, int]) -> int:
    table, second = lookup.args[0], lookup.args[1] if len(lookup.args) > 1 else None
    if lookup.short_op == "one_hot" or not isinstance(table, Ref):
        return second if isinstance(second, int) else 2
    try:
        shape = [int(evaluate(size, sizes)) for size in snapshot[table.name].value.shape] or [1]
    except KeyError:
        return 1
    if lookup.short_op == "update_cache":
        count = snapshot[lookup.inputs[-1]].value.shape[AXIS]
        return shape[AXIS] - int(evaluate(count, sizes)) + 1
    if "embedding" in lookup.short_op:
        return shape[0]
    if isinstance(second, tuple) and Ref(index.name) in second:
        masks = (snapshot[x.name].value.dtype == "bool" for x in second if isinstance(x, Ref))
        if not any(masks):  # a mask may span several axes
            return shape[second.index(Ref(index.name))]
    return shape[second] if isinstance(second, int) else min(shape)
