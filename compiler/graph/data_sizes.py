"""Tracing a size that depends on tensor data back to the node that reads it from the data."""

from compiler.graph.expressions import is_data_dependent, symbols_in
from compiler.graph.snapshot import Node, Snapshot


class DataSizes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._makers: dict[str, Node] | None = None

    def maker(self, node: Node) -> Node | None:
        """The node that gives the first such size which this one reads, or else has."""
        for part in (*(self._snapshot[name] for name in node.inputs), node):
            for symbol in _data_symbols(part):
                return self._first_holders()[symbol]
        return None

    def _first_holders(self) -> dict[str, Node]:
        if self._makers is None:
            nodes = reversed(self._snapshot.nodes)
            self._makers = {symbol: node for node in nodes for symbol in _data_symbols(node)}
        return self._makers


def _data_symbols(node: Node) -> list[str]:
    sizes = filter(is_data_dependent, node.value.expressions())
    return [name for size in sizes for name in symbols_in(size) if name.startswith(("u", "zu"))]
