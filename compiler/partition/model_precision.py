"""The precision that a model has, which the setting ``precision`` can only lower."""

import re
from collections import Counter
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.precision_use import FP32, SHORT_NAMES

PRODUCTS = re.compile(r"attention|conv|linear|matmul|mm$|einsum|lstm|gru")
NOTABLE_SHARE = 0.25

_COUNTS: WeakKeyDictionary[Snapshot, Counter[str]] = WeakKeyDictionary()


def precision_name(exported: Snapshot, asked_for: str) -> str:
    """``bf16`` for a bf16 export, and ``bf16+fp32`` for one that has much of both."""
    if exported not in _COUNTS:
        _COUNTS[exported] = _dtype_counts(exported)
    counts: Counter[str] = Counter()
    for name, count in _COUNTS[exported].items():
        counts[asked_for if name == FP32 else name] += count
    least = NOTABLE_SHARE * counts.total()
    return "+".join(name for name, count in counts.most_common() if count > least) or asked_for


def _dtype_counts(exported: Snapshot) -> Counter[str]:
    """Of the products, if there are any: a bf16 model does its norms and softmaxes in fp32."""
    nodes = [node for node in _all_nodes(exported) if node.value.dtype in SHORT_NAMES]
    products = [node for node in nodes if node.kind == "op" and PRODUCTS.search(node.short_op)]
    return Counter(SHORT_NAMES[node.value.dtype] for node in products or nodes)


def _all_nodes(snapshot: Snapshot) -> Iterator[Node]:
    for node in snapshot.nodes:
        yield node
        for body in node.bodies if node.holds_bodies else ():
            yield from _all_nodes(body)
