"""The inputs that a model is run on: the user's, the archive's, or else made-up ones."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compiler.base.errors import InputError, first_line
from compiler.graph.expressions import evaluate
from compiler.graph.ranges import resolve_ranges
from compiler.graph.snapshot import Node, Ref, Snapshot
from compiler.program.contract import InputContract
from compiler.program.pickles import MAX_PICKLE_BYTES, NeedsTrust, unpickled
from compiler.program.trees import flatten_call
from compiler.pt2.archive import Archive
from compiler.pt2.exported import MALFORMED, Exported

MADE_UP = "The inputs are made up, because {}. Pass --inputs FILE for real ones."
LOOKUPS = {
    *("embedding", "embedding_bag", "one_hot", "index", "index_select", "gather", "take"),
    *("take_along_dim", "index_put", "index_add", "index_copy", "index_fill", "scatter"),
    *("scatter_add", "scatter_reduce", "nll_loss", "nll_loss_nd", "cross_entropy_loss"),
}
DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}
SEARCH_LIMIT = 64


class Inputs(NamedTuple):
    values: list[Any]
    warning: str = ""
    """Says so, if the values are made up."""


def example_inputs(
    archive: Archive, exported: Exported, path: str = "", trust: bool = False
) -> Inputs:
    if path:
        return Inputs(_from_file(Path(path), exported, trust))
    member = f"data/sample_inputs/{archive.program}.pt"
    found = archive.member(member)
    if found is None or not found.file_size:
        return Inputs(made_up_inputs(exported), MADE_UP.format("the file has none"))
    try:
        saved = unpickled(io.BytesIO(archive.read_bounded(member, MAX_PICKLE_BYTES)), trust)
        return Inputs(_flattened(saved, exported))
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
        message = f"Cannot make up inputs ({first_line(error)[:120]}). Pass --inputs FILE."
        raise InputError(message) from error


def _from_file(path: Path, exported: Exported, trust: bool) -> list[Any]:
    remedy = "Save plain tensors, with torch.save((args, kwargs), FILE)"
    try:
        with path.open("rb") as stream:
            saved = unpickled(stream, trust)
    except OSError as error:
        raise InputError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except NeedsTrust as error:
        raise InputError(f"The inputs in {path} are {error}. {remedy}, or pass --trust.") from error
    except InputError as error:
        raise InputError(f"Cannot load the inputs {path}: {error}. {remedy}.") from error
    try:
        return _flattened(saved, exported)
    except InputError as error:
        raise InputError(f"The inputs in {path} do not fit. {error}") from error


def _flattened(saved: Any, exported: Exported) -> list[Any]:
    problems = []
    for args, kwargs in _readings(saved):
        try:
            return _checked(flatten_call(exported.signature, args, kwargs), exported)
        except InputError as error:
            problems.append(error)
    raise problems[0]


def _readings(saved: Any) -> Iterator[tuple[Any, Any]]:
    """``saved`` may be ``(args, kwargs)``, a sequence of arguments, a dict of them, or one."""
    match saved:
        case [tuple() | list() as args, dict() as kwargs]:
            yield args, kwargs
    if isinstance(saved, tuple | list):
        yield saved, {}
    if isinstance(saved, Mapping):
        yield (), saved
    yield (saved,), {}


def _checked(values: list[Any], exported: Exported) -> list[Any]:
    if any(isinstance(value, torch.Tensor) and value.is_meta for value in values):
        raise InputError("They are on the meta device, and hold no data.")
    try:
        InputContract(exported.snapshot, None, exported.signature.guards).check(values)
    except (*MALFORMED, RuntimeError) as error:
        raise InputError(f"They are not of the model's types: {first_line(error)}.") from error
    return [value.detach() if isinstance(value, torch.Tensor) else value for value in values]


def _laid_out(value: Any, node: Node, sizes: Mapping[str, int]) -> Any:
    """With its axes in the exported order in memory, on which a later ``view`` can depend."""
    if not node.value.strides:
        return value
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
    limit = 2 if dtype == torch.bool else _index_limit(snapshot, node, sizes)
    limit = min(limit, 127 if dtype.itemsize == 1 else torch.iinfo(dtype).max)
    return torch.randint(limit, shape, generator=random).to(dtype)


def _index_limit(snapshot: Snapshot, start: Node, sizes: Mapping[str, int]) -> int:
    """The size of the smallest table that the integer input is found to index; else 2."""
    limits, reached = [], [start]
    for node in reached:
        for user in map(snapshot.__getitem__, snapshot.users[node.name]):
            op = user.short_op.strip("_")
            if op == "embedding_bag" and user.args[2:3] == (Ref(node.name),):
                limits.append(1)  # offsets start at 0 and never fall
            elif op in LOOKUPS and (user.inputs[0] != node.name or op == "one_hot"):
                limits.append(_table_size(snapshot, user, sizes))
            elif user.value.dtype.startswith("int") and len(reached) < SEARCH_LIMIT:
                if user.short_op in ("add", "mul", "cumsum", "sum"):
                    limits.append(2)  # it grows on its way to the table
                reached.append(user)
    return max(min(limits, default=2), 1)


def _table_size(snapshot: Snapshot, lookup: Node, sizes: Mapping[str, int]) -> int:
    table, second = lookup.args[0], lookup.args[1] if len(lookup.args) > 1 else None
    if lookup.short_op == "one_hot" or not isinstance(table, Ref):
        return second if isinstance(second, int) else 2
    try:
        shape = [int(evaluate(size, sizes)) for size in snapshot[table.name].value.shape] or [1]
    except KeyError:
        return 1
    if "embedding" in lookup.short_op:
        return shape[0]
    return shape[second] if isinstance(second, int) else min(shape)
