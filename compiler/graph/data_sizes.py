"""Tracing a size that depends on tensor data back to the node that reads it from the data."""

from compiler.graph.expressions import is_data_dependent, symbols_in
from compiler.graph.snapshot import Node, Snapshot


class DataSizes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._makers: dict[str, Node] | None = None

    def maker(self, node: Node) -> Node | None:
        """The node that gives the first such size which this one reads, or else such a number."""
        read = (size for name in node.inputs for size in self._snapshot[name].value.expressions())
        for size in (*filter(is_data_dependent, read), *node.value.expressions()):
            for symbol in _data_symbols(size):
                return self._first_holders()[symbol]
        return None

    def _first_holders(self) -> dict[str, Node]:
        if self._makers is None:
            self._makers = {
                symbol: node
                for node in reversed(self._snapshot.nodes)
                for size in node.value.expressions()
                for symbol in _data_symbols(size)
            }
        return self._makers


def _data_symbols(size: str) -> list[str]:
    return [name for name in symbols_in(size) if name.startswith(("u", "zu"))]
