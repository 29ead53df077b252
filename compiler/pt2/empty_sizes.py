"""Which dynamic sizes are built down to 0 by default, as that of a cache at the first step is."""

from collections.abc import Iterable

from compiler.graph.expressions import holds, symbols_in
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import Symbol
from compiler.graph.values import Value

_TAKE_EMPTY = (
    "cat concat concatenate hstack vstack pad constant_pad_nd sum nansum any all count_nonzero "
    "matmul mm bmm einsum slice_scatter index_copy index_put index_add scatter scatter_add copy "
    "sym_size sym_numel _assert_tensor_metadata new_zeros new_ones new_full new_empty type_as"
)
TAKE_EMPTY = frozenset(_TAKE_EMPTY.split())
"""Ops whose result is well defined, and need not be empty, when an operand is empty."""


def may_be_empty(symbol: Symbol, snapshot: Snapshot, symbols: Iterable[Symbol]) -> bool:
    """Whether export allows 0, every op has a meaning then, and there is a result to compute.

    ``Dim`` allows 0 unless it is told otherwise, so that alone does not show that it is wanted,
    and an engine would be built for a case that never comes.
    """
    if symbol.min > 0:
        return False
    point = {other.name: other.example or 2 for other in symbols} | {symbol.name: 0}
    values = {node.value for node in snapshot.nodes}
    empty = {value for value in values if _is_empty(value, symbol.name, point)}
    if all(snapshot[name].value in empty for name in snapshot.output.inputs):
        return False
    readers = (op for op in snapshot.ops if any(snapshot[n].value in empty for n in op.inputs))
    return all(reader.value in empty or _takes_empty(reader) for reader in readers)


def _is_empty(value: Value, name: str, point: dict[str, int]) -> bool:
    sizes = (size for part in value.parts() for size in part.shape if name in symbols_in(str(size)))
    return any(holds(f"({size}) <= 0", point) for size in sizes)


def _takes_empty(node: Node) -> bool:
    return node.short_op.rstrip("_") in TAKE_EMPTY or node.op.startswith("higher_order.wrap")
