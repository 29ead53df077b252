"""The verdict on a branch or a loop, from the verdicts on the nodes in its bodies."""

from collections.abc import Mapping, Sequence

from compiler.graph.bodies import COND, WHILE_LOOP, fixed_trips, held_back_by
from compiler.graph.lowered import Verdict
from compiler.graph.snapshot import Node, Snapshot

UNKNOWN_TRIPS = 16
"""How many trips a loop counts for, in the size of a block, if their number is not fixed."""


def verdict_of_holder(
    holder: Node, graph: Snapshot, bodies: Sequence[tuple[Snapshot, Mapping[str, Verdict]]]
) -> Verdict:
    inner = [(node, verdicts[node.name]) for body, verdicts in bodies for node in body.ops]
    trips = fixed_trips(holder, graph)
    computes = sum(verdict.computes for _, verdict in inner)
    walks_rows = holder.op not in (COND, WHILE_LOOP)
    plain = Verdict(
        computes=1 + computes * (UNKNOWN_TRIPS if trips is None else trips),
        touches_batch_axis=walks_rows or any(verdict.touches_batch_axis for _, verdict in inner),
        has_effects=any(verdict.has_effects for _, verdict in inner),
    )
    # A converter that failed comes first, since bisecting looks for those.
    for node, verdict in sorted(inner, key=lambda pair: not pair[1].converter_failed):
        if verdict.reason:
            reason = held_back_by(holder, node, verdict.reason)
            plain = plain._replace(reason=reason, converter_failed=verdict.converter_failed)
            return plain._replace(blamed=verdict.blamed or node.name)
    return plain
