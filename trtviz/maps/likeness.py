"""What two nodes must share for one to be drawn in place of the other."""

from collections.abc import Hashable, Mapping

from compiler.graph.expressions import readable
from compiler.graph.snapshot import Node
from compiler.graph.values import SizeExpression
from trtviz.maps.overlays import Overlay
from trtviz.maps.subject import Subject

Likeness = Mapping[str, Hashable]


def likeness_of(subject: Subject, overlay: Overlay | None, shapes: bool) -> Likeness:
    """A number for each node. A fold never hides a different reason, dtype or verdict."""
    numbers: dict[Hashable, int] = {}
    likeness = {}
    for node in subject.nodes:
        reason = subject.reason(node)
        value = types_of(node) if shapes else tuple(part.dtype for part in node.value.parts())
        asked_for = node.name in subject.centre, subject.expansions_around(node.origin.module)
        verdicts = subject.look(node), reason and reason.code, overlay and overlay.likeness(node)
        key = node.op, value, asked_for, verdicts
        likeness[node.name] = numbers.setdefault(key, len(numbers))
    return likeness


def types_of(node: Node) -> Hashable:
    return tuple(
        (part.kind, part.dtype, tuple(map(_plainly, part.shape))) for part in node.value.parts()
    )


def _plainly(size: SizeExpression) -> SizeExpression:
    """Export and lowering may put different brackets in one size."""
    try:
        return readable(size) if isinstance(size, str) else size
    except ValueError:  # a network's sizes need not be expressions
        return size
