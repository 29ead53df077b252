"""Cutting an executable graph into the parts that can each be one CUDA graph, and the rest."""

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from compiler.graph.capturable import is_capturable
from compiler.graph.snapshot import GETITEM, Node, Snapshot
from compiler.graph.subgraph import boundary_of

READING_STRIDES = (
    *("view", "_unsafe_view", "view_as", "view_as_complex", "_reshape_alias"),
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter"),
)


class Stretch(NamedTuple):
    names: tuple[str, ...]
    """Nodes that run one after another. The last stretch ends with the output node."""
    is_recorded: bool


def stretches_of(graph: Snapshot, refused: Collection[str] = ()) -> list[Stretch]:
    """``refused`` names the engine calls that TensorRT cannot capture."""
    # A recording copies what goes in and out, so such ops would find other memory than they should.
    engines_only = any(map(relies_on_memory, graph.ops))

    def can_record(node: Node) -> bool:
        if node.op == GETITEM:
            return can_record(graph[node.inputs[0]])
        if node.is_engine_call:
            return node.name not in refused
        return not engines_only and (node.kind == "output" or is_capturable(graph, node))

    stretches = []
    for is_recordable, run in groupby((*graph.ops, graph.output), can_record):
        names = tuple(node.name for node in run)
        stretches.append(Stretch(names, is_recordable and _is_worth_recording(graph, names)))
    return stretches


def _is_worth_recording(graph: Snapshot, names: tuple[str, ...]) -> bool:
    """It must hold an engine. A list of tensors, as from ``split``, cannot be copied in or out."""
    inputs, _, outputs = boundary_of(graph, names)
    has_list = any(graph[name].value.kind == "tuple" for name in (*inputs, *outputs))
    return not has_list and any(graph[name].is_engine_call for name in names)


def relies_on_memory(node: Node) -> bool:
    name = node.short_op
    writes = name.endswith("_") and not name.endswith("__")
    return name in READING_STRIDES or writes
