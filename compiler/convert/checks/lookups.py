"""Which arguments of an op are indices, and what eager PyTorch accepts for each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.program.ops import arguments, base_name
from compiler.program.program import fake_of

EMBEDDINGS = ("embedding", "embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
READ_ALONG_AXIS = ("index_select", "gather")
WRITE_ALONG_AXIS = (
    *("scatter", "scatter_add", "scatter_reduce"),
    *("index_add", "index_copy", "index_reduce", "index_fill"),
)
ADVANCED_READS = ("index", "_unsafe_index")
ADVANCED_WRITES = ("index_put", "_unsafe_index_put")
WRITES = frozenset([*WRITE_ALONG_AXIS, *ADVANCED_WRITES, "put"])
COUNT_FROM_END = frozenset([*ADVANCED_READS, *ADVANCED_WRITES, "index_fill", "take", "put"])
"""The ops that take a negative index. For any other, it is out of range."""


class Lookup(NamedTuple):
    """Indices into one axis of a table; with no axis, into all of its elements in a row."""

    indices: fx.Node
    table: Any
    """A tensor's node; or a size, which stands for a table of that length."""
    axis: int | None = None

    @property
    def length(self) -> Any:
        table = fake_of(self.table)
        if not isinstance(table, torch.Tensor):
            return table
        return table.numel() if self.axis is None else table.shape[self.axis]


def lookups_of(node: fx.Node) -> list[Lookup]:
    name, given = base_name(node.target), arguments(node)
    if name in EMBEDDINGS:
        return [Lookup(given["indices"], given["weight"], 0)]
    if name in (*READ_ALONG_AXIS, *WRITE_ALONG_AXIS):
        axis = given["dim"] if fake_of(given["self"]).dim() else None
        return [Lookup(given["index"], given["self"], axis)]
    if name in (*ADVANCED_READS, *ADVANCED_WRITES):
        return list(_advanced(given["self"], given["indices"]))
    if name in ("take", "put"):
        return [Lookup(given["index"], given["self"])]
    if name == "take_along_dim" and given["dim"] is None:  # along an axis, any index wraps
        return [Lookup(given["indices"], given["self"])]
    if name == "searchsorted" and given["sorter"] is not None:
        return [Lookup(given["sorter"], given["sorted_sequence"], -1)]
    if name == "one_hot":
        return [Lookup(given["self"], given["num_classes"])]
    return []


def _advanced(table: fx.Node, indices: list[fx.Node | None]) -> Iterator[Lookup]:
    axis = 0
    for index in indices:
        if index is not None and fake_of(index).dtype in (torch.bool, torch.uint8):
            axis += fake_of(index).dim()
            continue
        if index is not None:
            yield Lookup(index, table, axis)
        axis += 1
