"""The bytes that one call copies, apart from its real work. They are counted, never timed."""

from collections.abc import Iterator
from typing import NamedTuple

from compiler.graph.bodies import COND, WHILE_LOOP
from compiler.graph.capturable import UPDATE_CACHE
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot, referenced
from compiler.graph.stretches import stretches_of
from compiler.graph.subgraph import boundary_of
from compiler.partition.cache_reads import why_attention_copies
from compiler.partition.costs import CostModel
from compiler.partition.result import Block, Partition
from compiler.partition.views import executable_graph
from compiler.settings.options import Settings

UPDATES = ("index_copy", "index_put", "index_add", "index_fill", "scatter", "copy", "fill")
"""Parts of the names of the exported ops that write to some of a tensor."""
REBUILT = "The model then reads all of it, so its new value is also made in full, as a copy."
CAST = "It is cast as a whole for what reads it. Export the model in that precision instead."
BY_POSITION = "Write only what changes, with index_copy_ or by assigning to a slice."
SMALLEST_WORTH_A_REASON = 1024
"""Less than that, such as a count of steps, is written as quickly whole."""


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
    """A CUDA graph has fixed addresses, so its inputs are copied in and its results out."""

    @property
    def bytes_per_call(self) -> int:
        return self.cuda_graph_bytes + sum(tensor.copied_bytes for tensor in self.written)


def copies_of(partition: Partition, costs: CostModel) -> Copies:
    graph, settings = partition.snapshot, partition.settings
    updates = graph.output.kwargs
    written = tuple(_written(graph[name], update, costs, settings) for name, update in updates)
    in_graphs = _replay_bytes(partition, costs) if settings.cuda_graphs else 0
    return Copies(written, in_graphs)


def _written(tensor: Node, update: Argument, costs: CostModel, settings: Settings) -> WrittenTensor:
    graph, size = costs.snapshot, costs.bytes([tensor.name])
    name = str(tensor.args[0]) if tensor.kind == "state" else tensor.name
    if isinstance(update, Ref) and (node := graph[update.name]).op == UPDATE_CACHE:
        casts = [user for user in graph.users[node.name] if graph[user].is_inserted_cast]
        for_attention = why_attention_copies(costs.lowering, node, settings)
        copied = costs.bytes([node.inputs[-1], *casts]) + (size if for_attention else 0)
        reason = f"{CAST if casts else ''} {for_attention}".strip()
        return WrittenTensor(name, size, True, copied, reason)
    if isinstance(update, Ref):
        reason = _why_whole(graph[update.name]) if size >= SMALLEST_WORTH_A_REASON else ""
        return WrittenTensor(name, size, False, size, reason)
    parts = (graph[part] for part in referenced([update]))
    changed = costs.bytes(part.name for part in parts if part.value.dtype == tensor.value.dtype)
    rebuilds = list(_rebuilds(graph, tensor))
    reason = f"{REBUILT} {_why_no_cache_layer(costs, rebuilds)}".rstrip() if rebuilds else ""
    return WrittenTensor(name, size, True, changed + costs.bytes(rebuilds), reason)


def _why_no_cache_layer(costs: CostModel, rebuilds: list[str]) -> str:
    stages = (stage for stage in costs.lowering.stages if stage.name == "update_caches")
    return next((stage.left_alone.get(rebuilds[0], "") for stage in stages), "")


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


def _replay_bytes(partition: Partition, costs: CostModel) -> int:
    """What the model writes is not among it: a CUDA graph uses that where it lies."""
    graph, lowered = executable_graph(partition), partition.snapshot
    in_place = {name for name, _ in graph.output.kwargs}
    in_place |= {node.name for node in lowered.ops if node.op == UPDATE_CACHE}
    refused = [block.name for block in partition.engines if _needs_the_host(partition, block)]
    total = 0
    for names in (stretch.names for stretch in stretches_of(graph, refused) if stretch.is_recorded):
        inputs, _, outputs = boundary_of(graph, names)
        results = referenced(graph.output.args) if graph.output.name in names else ()
        crossing = (name for name in (*inputs, *outputs) if name not in in_place)
        total += costs.bytes((*crossing, *results))
    return total


def _needs_the_host(partition: Partition, block: Block) -> bool:
    graph, (inputs, _, outputs) = partition.snapshot, partition.boundary(block)
    has_numbers = any(graph[name].value.kind != "tensor" for name in (*inputs, *outputs))
    return has_numbers or any(graph[name].op in (COND, WHILE_LOOP) for name in block.nodes)
