"""Choosing the finest level of detail that still fits on a screen or two."""

from collections.abc import Hashable, Iterator

from compiler.errors import InputError
from trtviz.maps.folding import Likeness, framed
from trtviz.maps.groups import Group, by_block, by_module, by_node, deepest_module, in_pieces
from trtviz.maps.overlays import Overlay
from trtviz.maps.subject import Subject

MOST_BOXES = 48
"""What fits on two screens."""
FEW_BOXES = 24
"""What fits on one screen, and so is not folded."""
TOO_FEW_BOXES = 3


def choose_groups(
    subject: Subject, detail: str | None, overlay: Overlay | None, fold: bool
) -> tuple[str, list[Group]]:
    """The level and its groups. Repeats whose shapes vary fold only where that makes a map fit."""
    if detail == "blocks" and subject.partition is None:
        raise InputError("Only the partitioned stage has blocks. Use --detail modules or nodes.")
    likenesses = [_likeness(subject, overlay, shapes) for shapes in (True, False)] if fold else []
    for level, groups in _levels(subject, detail):
        chosen = _fitted(subject, groups, likenesses)
        if len(chosen) <= MOST_BOXES:
            break
    if level == "modules" and len(chosen) <= TOO_FEW_BOXES and len(subject.nodes) > MOST_BOXES:
        pieces = in_pieces(groups, -(-len(subject.nodes) // FEW_BOXES))  # it has no modules to show
        return level, framed(subject, pieces, None)
    return level, chosen


def _levels(subject: Subject, detail: str | None) -> Iterator[tuple[str, list[Group]]]:
    """Finest first."""
    if detail in (None, "nodes"):
        yield "nodes", by_node(subject)
    if detail == "modules" or (detail is None and not subject.centre):
        count = None
        for depth in range(deepest_module(subject), -1, -1):
            if len(groups := by_module(subject, depth)) != count:
                count = len(groups)
                yield "modules", groups
    if detail == "blocks" or (detail is None and subject.partition and not subject.centre):
        yield "blocks", by_block(subject)


def _fitted(subject: Subject, groups: list[Group], likenesses: list[Likeness]) -> list[Group]:
    if len(groups) <= FEW_BOXES or not likenesses:
        return framed(subject, groups, None)
    exact = framed(subject, groups, likenesses[0])
    if len(exact) <= MOST_BOXES:
        return exact
    loose = framed(subject, groups, likenesses[1])
    return loose if len(loose) <= MOST_BOXES else exact


def _likeness(subject: Subject, overlay: Overlay | None, shapes: bool) -> Likeness:
    """A number for each node. A fold never hides a different reason, dtype or verdict."""
    numbers: dict[Hashable, int] = {}
    likeness = {}
    for node in subject.nodes:
        reason = subject.reason(node)
        value = tuple(part[:3] if shapes else part.dtype for part in node.value.parts())
        marks = node.name in subject.centre, overlay and overlay.likeness(node)
        key = node.op, value, subject.look(node), reason and reason.code, marks
        likeness[node.name] = numbers.setdefault(key, len(numbers))
    return likeness
