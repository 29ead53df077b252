"""A map's graph as GraphML, for networkx, Gephi, yEd and their like."""

from io import BytesIO

from compiler.base.errors import InputError
from compiler.base.text import printable
from compiler.partition.views import SPLIT
from trtviz.maps.subject import Subject
from trtviz.session.session import Session


def graphml_of(session: Session, subject: Subject, stage: str) -> bytes:
    import networkx

    if subject.changes:
        raise InputError("GraphML holds one stage. Drop --diff, and export each of the two.")
    graph = session.graph(stage)
    if len(subject.nodes) < len(subject.snapshot.ops):
        kept = {node.name for node in subject.nodes}
        if stage == SPLIT:
            kept = {block.name for name in kept if (block := subject.block_of(name))}
        read = {source for name in kept for source in graph.predecessors(name)}
        graph.remove_nodes_from(set(graph) - kept - read)
    for *_, attributes in (*graph.nodes(data=True), *graph.edges(data=True)):
        attributes.update({key: _scalar(value) for key, value in attributes.items()})
    file = BytesIO()
    networkx.write_graphml(networkx.relabel_nodes(graph, printable), file, named_key_ids=True)
    return file.getvalue()


def _scalar(value: object) -> int | str:
    """GraphML has no lists, and XML no control characters."""
    if isinstance(value, int):
        return value
    return printable(",".join(map(str, value)) if isinstance(value, tuple) else str(value))
