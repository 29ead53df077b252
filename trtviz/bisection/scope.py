"""Limiting a search to a block, a module, a range or some nodes."""

from collections.abc import Iterator, Sequence

from compiler.base.errors import InputError, did_you_mean
from compiler.graph.bodies import every_graph, with_inner_ops
from compiler.graph.snapshot import Node
from compiler.partition.matching import ModuleMatcher, module_names
from compiler.partition.pieces import Cutter, head_of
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
    graphs = {node.name: graph for graph in every_graph(cutter.snapshot) for node in graph.ops}
    named = (name for entry in entries for name in _covered(cutter.partition, entry))
    covered = {head_of(graphs[name], name) for name in named}
    nodes = with_inner_ops(cutter.snapshot[name] for name in cutter.own)
    return tuple(node.name for node in nodes if node.name in covered)


def _covered(partition: Partition, entry: str) -> Sequence[str]:
    ops = {node.name: node for node in _ops(partition)}
    if entry in ops:
        return [entry]
    for block in partition.blocks:
        if entry in (block.name, block.short_name):
            return block.nodes
    if ".." in entry:
        return _range(partition, *entry.split("..", 1))
    matcher = ModuleMatcher([entry])
    if found := [name for name, node in ops.items() if matcher.matches(node)]:
        return found
    modules = module_names({module for node in ops.values() for module in node.origin.modules})
    known = [*modules, *ops, *(block.short_name for block in partition.blocks)]
    raise InputError(
        f"The scope {entry!r} is no block, module, node or range FIRST..LAST."
        + did_you_mean(entry, known)
    )


def _range(partition: Partition, first: str, last: str) -> Sequence[str]:
    """Either end may be left out."""
    order = [node.name for node in _ops(partition)]
    for name in filter(None, (first, last)):
        if name not in order:
            raise InputError(f"There is no node {name!r}.{did_you_mean(name, order)}")
    start, end = sorted((order.index(first or order[0]), order.index(last or order[-1])))
    return order[start : end + 1]


def _ops(partition: Partition) -> Iterator[Node]:
    """In the order of the blocks. Another compiler's branches and loops are not opened."""
    ops = (partition.snapshot[name] for name in partition.block_of)
    return with_inner_ops(ops) if partition.settings.abilities.is_own else ops
