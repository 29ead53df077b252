"""When TensorRT copies a cache that it has just updated in place, so as to attend over it.

TensorRT-RTX 1.6 reads the cache where it lies only in its kernel for one query. It picks that
kernel only if the size is fixed at 1, in the network or in a profile.
"""

from compiler.graph.lowered import LoweredModel
from compiler.graph.ranges import least_size, range_of, resolve_ranges
from compiler.graph.shape_profiles import resolve_profiles
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.symbols import with_names
from compiler.settings.options import Settings

ATTENDING = ("scaled_dot_product_attention", "matmul", "bmm", "einsum")
ON_THE_WAY = ("unsqueeze", "expand", "reshape", "slice", "transpose", "permute", "to", "_to_copy")
COPIED = "TensorRT copies it for attention, unless the number of new positions is fixed at 1."


def why_attention_copies(lowering: LoweredModel, update: Node, settings: Settings) -> str:
    """Empty if a step of one position copies nothing."""
    graph, symbols = lowering.lowered, lowering.symbols
    count = graph[update.inputs[-1]].value.shape[2]
    given = settings.shape_ranges, settings.size_names
    whole = resolve_ranges(symbols, *given)
    spans = whole, *resolve_profiles(symbols, *given, settings.shape_profiles)
    if isinstance(count, str) and count not in whole:  # a formula, or it depends on data
        return COPIED if _is_attended(graph, update) else ""
    if any(range_of(count, ranges).max == 1 for ranges in spans) or not _is_attended(graph, update):
        return ""
    symbol = next((s for s in with_names(symbols, settings.size_names) if s.name == count), None)
    if symbol is None or least_size(symbol) > 1:
        return COPIED
    span = whole[symbol.name]
    wider = f" --shape-range {symbol.label}={span._replace(min=1)}" if span.min > 1 else ""
    return f"{COPIED} Add{wider} --shape-profile {symbol.label}=1:1"


def _is_attended(graph: Snapshot, node: Node) -> bool:
    users = [graph[name] for name in graph.users[node.name]]
    passed_on = (user for user in users if user.short_op in ON_THE_WAY)
    return any(user.short_op in ATTENDING for user in users) or any(
        _is_attended(graph, user) for user in passed_on
    )
