"""Choosing the finest level of detail that still fits on a screen or two."""

from collections.abc import Hashable, Iterator

from compiler.base.errors import InputError
from trtviz.maps.folding import Likeness, framed
from trtviz.maps.groups import BoxGroup, by_block, by_module, by_node, deepest_module, in_pieces
from trtviz.maps.overlays import Overlay
from trtviz.maps.subject import Subject

MOST_BOXES = 44
"""What fits on two screens."""
ONE_COLUMN = 18
"""What fits without wrapping, which is worth some detail, except in a small graph or a diff."""
NEVER_FOLDED = {"nodes": 24, "modules": 0, "blocks": 16}
FEW_BLOCKS, FEW_NODES = 5, 20
TOO_FEW_BOXES = 5


def choose_groups(
    subject: Subject, detail: str | None, overlay: Overlay | None, fold: bool
) -> tuple[str, list[BoxGroup]]:
    """The level and its groups. Repeats whose shapes vary fold only as a last resort."""
    if detail == "blocks" and subject.partition is None:
        raise InputError("Only the partitioned stage has blocks. Use --detail modules or nodes.")
    exact = _likeness(subject, overlay, shapes=True) if fold else None
    finer = None
    for level, groups in _levels(subject, detail or _obvious_level(subject)):
        chosen = framed(subject, groups, exact if len(groups) > NEVER_FOLDED[level] else None)
        is_roomy = subject.changes or len(subject.nodes) <= MOST_BOXES
        if len(chosen) <= (MOST_BOXES if is_roomy else ONE_COLUMN):
            return _not_too_coarse(subject, level, chosen, finer)
        finer = (level, chosen) if len(chosen) <= MOST_BOXES else finer
    if finer:
        return finer
    loose = framed(subject, groups, exact and _likeness(subject, overlay, shapes=False))
    return level, loose if len(loose) <= MOST_BOXES else chosen


def _not_too_coarse(
    subject: Subject, level: str, chosen: list[BoxGroup], finer: tuple[str, list[BoxGroup]] | None
) -> tuple[str, list[BoxGroup]]:
    """A model with few modules would be a box or two, which shows nothing."""
    if level != "modules" or len(chosen) > TOO_FEW_BOXES:
        return level, chosen
    if finer:
        return finer
    drawn = sum(len(group.nodes) for group in chosen)
    if drawn <= MOST_BOXES or any(group.pair for group in chosen):
        return level, chosen
    return level, in_pieces(chosen, -(-drawn // FEW_NODES))


def _obvious_level(subject: Subject) -> str | None:
    """Of a large model that is badly split, the blocks are the story."""
    if subject.centre:
        return "nodes"
    partition = subject.partition
    if partition is None or not MOST_BOXES < len(subject.nodes) == partition.summary.nodes:
        return None
    fragmented = len(partition.blocks) > FEW_BLOCKS or len(partition.reasons) > FEW_NODES
    return "blocks" if fragmented else None


def _levels(subject: Subject, detail: str | None) -> Iterator[tuple[str, list[BoxGroup]]]:
    """Finest first."""
    if detail in (None, "nodes"):
        yield "nodes", by_node(subject)
    if detail in (None, "modules"):
        count = None
        for depth in range(deepest_module(subject), -1, -1):
            if len(groups := by_module(subject, depth)) != count:
                count = len(groups)
                yield "modules", groups
    if detail in (None, "blocks") and subject.partition:
        yield "blocks", by_block(subject)


def _likeness(subject: Subject, overlay: Overlay | None, shapes: bool) -> Likeness:
    """A number for each node. A fold never hides a different reason, dtype or verdict."""
    numbers: dict[Hashable, int] = {}
    likeness = {}
    for node in subject.nodes:
        reason = subject.reason(node)
        value = tuple(part.type if shapes else part.dtype for part in node.value.parts())
        marks = node.name in subject.centre, overlay and overlay.likeness(node)
        key = node.op, value, subject.look(node), reason and reason.code, marks
        likeness[node.name] = numbers.setdefault(key, len(numbers))
    return likeness
