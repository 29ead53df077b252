"""Limiting a search to a block, a module, a range or some nodes."""

from collections.abc import Sequence

from compiler.base.errors import InputError, did_you_mean
from compiler.partition.matching import ModuleMatcher, module_names
from compiler.partition.pieces import Cutter
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress, silent
from compiler.settings.options import Settings
from trtviz.session.session import Session


def resolve_scope(
    session: Session,
    scope: str | Sequence[str] | None,
    settings: Settings | None = None,
    progress: Progress = silent,
) -> tuple[str, ...] | None:
    """The model's own nodes that any entry of ``scope`` covers; None for the whole model."""
    entries = [scope] if isinstance(scope, str) else list(scope or ())
    if not any(entries):
        return None
    cutter = Cutter(session.partition(settings, progress))
    covered = {cutter.head(name) for entry in entries for name in _covered(cutter.partition, entry)}
    return tuple(name for name in cutter.own if name in covered)


def _covered(partition: Partition, entry: str) -> Sequence[str]:
    if entry in partition.block_of:
        return [entry]
    for block in partition.blocks:
        if entry in (block.name, block.short_name):
            return block.nodes
    if ".." in entry:
        return _range(partition, *entry.split("..", 1))
    matcher, ops = ModuleMatcher([entry]), partition.snapshot.ops
    if found := [node.name for node in ops if matcher.matches(node)]:
        return found
    modules = module_names({module for node in ops for module in node.origin.modules})
    known = [*modules, *partition.block_of, *(block.short_name for block in partition.blocks)]
    raise InputError(
        f"The scope {entry!r} is no block, module, node or range FIRST..LAST."
        + did_you_mean(entry, known)
    )


def _range(partition: Partition, first: str, last: str) -> Sequence[str]:
    """Either end may be left out."""
    order = list(partition.block_of)
    for name in filter(None, (first, last)):
        if name not in partition.block_of:
            raise InputError(f"There is no node {name!r}.{did_you_mean(name, order)}")
    start, end = sorted((order.index(first or order[0]), order.index(last or order[-1])))
    return order[start : end + 1]
