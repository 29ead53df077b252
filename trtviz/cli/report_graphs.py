"""The part of the report that is about a folder of ``torch.compile``'s graphs."""

from collections.abc import Iterator
from typing import Any

from compiler.base.text import plural
from compiler.graph.breaks import GRAPH_BREAK
from compiler.partition.result import Partition
from compiler.partition.rules import producer_of
from compiler.pt2.graph_folder import GraphFolder, SavedGraph, node_prefix
from trtviz.session.saved_graphs import folder_of
from trtviz.session.session import Session
from trtviz.text.tables import table


def graphs_data(session: Session, partition: Partition | None = None) -> dict[str, Any]:
    """Nothing, for any other model."""
    if (folder := folder_of(session.archive)) is None:
        return {}
    return {
        "graphs": [_graph(graph, folder, partition) for graph in folder.graphs],
        "graph_breaks": [
            {"reason": each.reason, "source": each.source, "hint": each.hint}
            for each in folder.breaks
        ],
    }


def graphs_lines(session: Session, partition: Partition | None = None) -> Iterator[str]:
    if (folder := folder_of(session.archive)) is None:
        return
    rows = [_row(_graph(graph, folder, partition)) for graph in folder.graphs]
    yield from ("", f"{plural(len(rows), 'graph')} from torch.compile", *table(rows, "<<<<"))
    if folder.breaks:
        yield from ("", plural(len(folder.breaks), "graph break"))
    for each in folder.breaks:
        yield from (f"  {each.source}", f"    {each.reason}")


def _graph(graph: SavedGraph, folder: GraphFolder, partition: Partition | None) -> dict[str, Any]:
    data = {
        "name": f"graph_{graph.number}",
        "file": graph.file or None,
        "function": graph.function,
        "source": graph.source or None,
        "after_break": graph.after_break,
        "shown": graph in folder.shown,
        "failure": graph.failure or None,
    }
    if partition is None or not data["shown"]:
        return data
    lowered, prefix = partition.snapshot, node_prefix(graph.number)
    own = {
        node.name
        for node in lowered.ops
        if any(name.startswith(prefix) for name in (node.name, *node.origin.nodes))
        and producer_of(lowered, node).op != GRAPH_BREAK
    }
    engines = [block.name for block in partition.engines if not own.isdisjoint(block.nodes)]
    return data | {"nodes": len(own), "engines": engines}


def _row(graph: dict[str, Any]) -> tuple[str, ...]:
    if graph["failure"]:
        state = f"ran in PyTorch, because {graph['failure']}"
    elif not graph["shown"]:
        state = "compiled again later, so not shown"
    elif "nodes" in graph:
        state = f"{plural(graph['nodes'], 'node')}, {plural(len(graph['engines']), 'engine')}"
    else:
        state = ""
    return graph["file"] or graph["name"], graph["function"], graph["source"] or "", state
