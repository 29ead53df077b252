"""Counts per op: how many nodes there are, how many could be in TensorRT, and how many are."""

from collections import Counter, defaultdict
from typing import NamedTuple

from compiler.graph.lowered import Code
from compiler.partition.result import SUPPORTED_CODES, Partition


class OpCount(NamedTuple):
    op: str
    nodes: int
    supported: int
    in_tensorrt: int
    reasons: Counter[Code]


def op_counts(partition: Partition) -> list[OpCount]:
    """The ops with the most nodes in PyTorch come first."""
    totals = Counter(node.op for node in partition.snapshot.ops)
    codes: dict[str, Counter[Code]] = defaultdict(Counter)
    for name, reason in partition.reasons.items():
        codes[partition.snapshot[name].op][reason.code] += 1
    counts = [
        OpCount(op, total, placed + sum(codes[op][c] for c in SUPPORTED_CODES), placed, codes[op])
        for op, total in totals.items()
        for placed in [total - codes[op].total()]
    ]
    return sorted(
        counts, key=lambda count: (count.in_tensorrt - count.nodes, -count.nodes, count.op)
    )
