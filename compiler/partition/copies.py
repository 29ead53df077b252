"""The bytes that one call copies, apart from its real work. They are counted, never timed."""

from collections.abc import Iterator
from typing import NamedTuple

from compiler.graph.snapshot import Argument, Node, Ref, Snapshot, referenced
from compiler.partition.costs import CostModel
from compiler.partition.result import Block, Partition

UPDATES = ("index_copy", "index_put", "index_add", "index_fill", "scatter", "copy", "fill")
"""Parts of the names of the exported ops that write to some of a tensor."""
REBUILT = "The model then reads all of it, so its new value is also made in full, as a copy."
BY_POSITION = "Write only what changes, with index_copy_ or by assigning to a slice."


class WrittenTensor(NamedTuple):
    """An input or a buffer that the model writes."""

    name: str
    bytes: int
    in_place: bool
    """Only the part that changes is written."""
    copied_bytes: int
    reason: str
    """Why more than that part is copied; empty if it is not."""


class Copies(NamedTuple):
    written: tuple[WrittenTensor, ...]
    cuda_graph_bytes: int
    """A CUDA graph has fixed addresses, so an engine's inputs are copied in and its results out."""

    @property
    def bytes_per_call(self) -> int:
        return self.cuda_graph_bytes + sum(tensor.copied_bytes for tensor in self.written)


def copies_of(partition: Partition, costs: CostModel) -> Copies:
    graph = partition.snapshot
    written = tuple(_written(graph[name], update, costs) for name, update in graph.output.kwargs)
    engines = partition.engines if partition.settings.cuda_graphs else ()
    return Copies(written, sum(_replay_bytes(partition, block, costs) for block in engines))


def _written(tensor: Node, update: Argument, costs: CostModel) -> WrittenTensor:
    name = str(tensor.args[0]) if tensor.kind == "state" else tensor.name
    size = costs.bytes([tensor.name])
    if isinstance(update, Ref):
        return WrittenTensor(name, size, False, size, _why_whole(costs.snapshot[update.name]))
    parts = (costs.snapshot[part] for part in referenced([update]))
    changed = costs.bytes(part.name for part in parts if part.value.dtype == tensor.value.dtype)
    rebuilt = costs.bytes(_rebuilds(costs.snapshot, tensor))
    return WrittenTensor(name, size, True, changed + rebuilt, REBUILT if rebuilt else "")


def _why_whole(update: Node) -> str:
    source = f" at {update.origin.source.short}" if update.origin.source else ""
    op = update.origin.ops[-1].split(".")[1] if update.origin.ops else update.short_op
    return f"All of it is written, by {op}{source}. {BY_POSITION}"


def _rebuilds(graph: Snapshot, tensor: Node) -> Iterator[str]:
    """The nodes that make a changed copy of the whole tensor."""
    reached = {tensor.name}
    for node in graph.ops:
        is_update = any(word in op for op in (node.op, *node.origin.ops) for word in UPDATES)
        if reached.isdisjoint(node.inputs) or not (is_update or node.is_inserted_cast):
            continue
        reached.add(node.name)
        if is_update and not node.is_inserted_cast and node.value.shape == tensor.value.shape:
            yield node.name


def _replay_bytes(partition: Partition, block: Block, costs: CostModel) -> int:
    inputs, _, outputs = partition.boundary(block)
    values = [partition.snapshot[name].value for name in (*inputs, *outputs)]
    is_fixed = all(value.kind == "tensor" and not any(value.expressions()) for value in values)
    return costs.bytes((*inputs, *outputs)) if is_fixed else 0
