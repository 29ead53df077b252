"""The inputs that a model is run on: the user's, the archive's, or else made-up ones."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compiler.errors import InputError, first_line
from compiler.graph.archive import Archive
from compiler.graph.exported import Exported
from compiler.graph.expressions import evaluate
from compiler.graph.ranges import resolve_ranges
from compiler.graph.snapshot import Node, Ref, Snapshot
from compiler.program.contract import InputContract
from compiler.program.trees import flatten_call

MADE_UP = "The inputs are made up, because {}. Pass --inputs FILE for real ones."
LOOKUPS = {"embedding", "embedding_bag", "index_select", "gather", "index", "take", "one_hot"}
SEARCH_LIMIT = 64


class Inputs(NamedTuple):
    values: list[Any]
    warning: str = ""
    """Says so, if the values are made up."""


def example_inputs(archive: Archive, exported: Exported, path: str = "") -> Inputs:
    if path:
        return Inputs(_from_file(Path(path), exported))
    member = f"data/sample_inputs/{archive.program}.pt"
    found = archive.member(member)
    if found is None or not found.file_size:
        return Inputs(made_up_inputs(exported), MADE_UP.format("the file has none"))
    try:
        return Inputs(_flattened(_unpickled(io.BytesIO(archive.read(member))), exported))
    except Exception:
        cause = "the file's own hold no data, or are of a type that is not safe to load"
        return Inputs(made_up_inputs(exported), MADE_UP.format(cause))


def made_up_inputs(exported: Exported, sizes: Mapping[str, int] | None = None) -> list[Any]:
    """Seeded values of the right shapes, with indices inside their tables."""
    sizes = sizes or {name: span.opt for name, span in resolve_ranges(exported.symbols).items()}
    generator, snapshot = torch.Generator().manual_seed(0), exported.snapshot
    return [_made_up(snapshot, n, sizes, generator) for n in snapshot.nodes if n.kind == "input"]


def _unpickled(source: Path | io.BytesIO) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.load(source, map_location="cpu", weights_only=True)


def _from_file(path: Path, exported: Exported) -> list[Any]:
    try:
        return _flattened(_unpickled(path), exported)
    except OSError as error:
        raise InputError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"The inputs in {path} do not fit. {error}") from error
    except Exception as error:
        raise InputError(
            f"Cannot load the inputs {path} ({first_line(error)[:80]}). Save plain tensors, with "
            "torch.save((args, kwargs), FILE)."
        ) from error


def _flattened(saved: Any, exported: Exported) -> list[Any]:
    """``saved`` may be ``(args, kwargs)``, a sequence of arguments, a dict of them, or one."""
    match saved:
        case [tuple() | list() as args, dict() as kwargs]:
            values = flatten_call(exported.signature, args, kwargs)
        case tuple() | list():
            values = flatten_call(exported.signature, saved, {})
        case dict():
            values = flatten_call(exported.signature, (), saved)
        case _:
            values = flatten_call(exported.signature, (saved,), {})
    if any(isinstance(value, torch.Tensor) and value.is_meta for value in values):
        raise InputError("They are on the meta device, and hold no data.")
    InputContract(exported.snapshot).check(values)
    return [value.detach() if isinstance(value, torch.Tensor) else value for value in values]


def _made_up(
    snapshot: Snapshot, node: Node, sizes: Mapping[str, int], random: torch.Generator
) -> Any:
    if node.value.kind != "tensor":
        return node.args[0] if node.args else evaluate(node.value.expression or 0, sizes)
    dtype = getattr(torch, node.value.dtype)
    shape = [int(evaluate(size, sizes)) for size in node.value.shape]
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=random).to(dtype)
    if "mask" in node.name:
        return torch.ones(shape, dtype=dtype)
    limit = 2 if dtype == torch.bool else _index_limit(snapshot, node, sizes)
    return torch.randint(
        min(limit, 127) if dtype.itemsize == 1 else limit, shape, generator=random
    ).to(dtype)


def _index_limit(snapshot: Snapshot, start: Node, sizes: Mapping[str, int]) -> int:
    """The size of the smallest table that the integer input is found to index; else 2."""
    limits, reached = [], [start]
    for node in reached:
        for user in map(snapshot.__getitem__, snapshot.users[node.name]):
            if user.short_op in LOOKUPS and (
                user.inputs[0] != node.name or user.short_op == "one_hot"
            ):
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
    if lookup.short_op.startswith("embedding"):
        return shape[0]
    return shape[second] if isinstance(second, int) else min(shape)
