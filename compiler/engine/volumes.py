"""The limit that classic TensorRT before 10.10 puts on the number of elements in a tensor."""

import math
from collections.abc import Iterable

from compiler.base.errors import InputError
from compiler.device.library import Library
from compiler.graph.expressions import symbols_in
from compiler.graph.ranges import Ranges, axis_range
from compiler.graph.size_names import SizeNames
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import input_symbols
from compiler.graph.values import Value

MAX_VOLUME = 2**31 - 1
LIFTED_IN = 10, 10


def check_volumes(library: Library, graph: Snapshot, names: Iterable[str], ranges: Ranges) -> None:
    """Refuse a tensor that is too large at the top of its range, naming the sizes to lower."""
    release = tuple(map(int, library.trt.__version__.split(".")[:2]))
    if library.is_rtx or release >= LIFTED_IN:
        return
    for node in map(graph.__getitem__, names):
        for part in node.value.parts():
            volume = math.prod(axis_range(size, ranges).max for size in part.shape)
            if volume > MAX_VOLUME:
                sizes = SizeNames(input_symbols(graph))
                raise InputError(
                    f"{node.name} ({sizes.value(part)}) can have {volume:,} elements, and "
                    f"{library.title} takes fewer than 2^31. {_remedy(node, part, sizes, ranges)}, "
                    "or upgrade TensorRT."
                )


def _remedy(node: Node, tensor: Value, sizes: SizeNames, ranges: Ranges) -> str:
    names = {name for size in tensor.expressions() for name in symbols_in(size)}
    if not names:
        return f"Keep the nodes that give or read {node.name} in PyTorch with --exclude-node"
    symbols = (symbol for symbol in sizes.symbols if symbol.name in names)
    now = ", ".join(f"{s.label}={ranges[s.name].along(s.axis)}" for s in symbols)
    return f"Lower a maximum with --shape-range (now {now})"
