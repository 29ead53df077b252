"""Sizes that are worked out through Python's floats, which an engine holds in float32.

``int(90 * 0.7)`` is 62 in Python and 63 in float32, so such arithmetic has to stay in PyTorch.
"""

import re

from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Node, Snapshot

NUMBER = re.compile(r"\b\d+(?:\.\d*)?(?:e[-+]?\d+)?")
ROUNDING_STEP = re.compile(r"\b(IntTrueDiv|FloatTrueDiv|FloatPow|OpaqueUnaryFn_\w+)|(?<!/)/(?!/)")
FINEST_FRACTION = 256
REMEDY = "Compute the size with integers, as in n * 7 // 10."


def inexact_sizes(snapshot: Snapshot) -> dict[str, Reason]:
    """The ints and bools that float32 could change, and the rounded floats that lead to them."""
    reasons = {}
    for node in (node for node in snapshot.ops if node.value.kind in ("int", "bool")):
        # One rounding, as the last step, cannot carry a value across an integer.
        if any(_rounds(source, after=0) for source in _floats(snapshot, node)):
            message = f"{node.value} could come out differently in TensorRT's float32."
            chain = [node]
            for link in chain:
                reasons[link.name] = Reason("dtype", message, REMEDY)
                chain += (s for s in _floats(snapshot, link) if _rounds(s) and s not in chain)
    return reasons


def _floats(snapshot: Snapshot, node: Node) -> list[Node]:
    sources = (snapshot[name] for name in node.inputs)
    return [source for source in sources if source.kind == "op" and source.value.kind == "float"]


def _rounds(node: Node, after: int = -1) -> bool:
    """Whether the float's expression has an inexact number, or step beyond the position given."""
    expression = node.value.expression
    numbers = (float(text) * FINEST_FRACTION for text in NUMBER.findall(expression))
    steps = ROUNDING_STEP.finditer(expression)
    return not all(n.is_integer() for n in numbers) or any(step.start() > after for step in steps)
