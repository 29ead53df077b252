"""Choosing the finest level of detail that still fits on a screen or two."""

from compiler.base.errors import InputError
from trtviz.maps.attendants import is_attendant
from trtviz.maps.folding import framed
from trtviz.maps.groups import BoxGroup, by_block, by_node, by_side
from trtviz.maps.likeness import Likeness, likeness_of
from trtviz.maps.opening import Page
from trtviz.maps.overlays import Overlay
from trtviz.maps.subject import Subject

MOST_BOXES = 44
"""What fits on two screens."""
ONE_COLUMN = 18
"""What fits without wrapping, which is worth some detail, except in a small graph or a diff."""
NEVER_FOLDED = {"nodes": 24, "module": 16, "block": 16}
FEW_BLOCKS, FEW_NODES = 5, 20


def choose_groups(
    subject: Subject,
    detail: str | None,
    overlay: Overlay | None,
    fold: bool,
    depth: int | None = None,
) -> tuple[str, list[BoxGroup]]:
    """The level and its groups."""
    if detail == "blocks" and subject.partition is None:
        raise InputError("Only the partitioned stage has blocks. Use --detail modules or nodes.")
    exact = likeness_of(subject, overlay, shapes=True) if fold else None
    loose = likeness_of(subject, overlay, shapes=False) if fold else None
    is_automatic = not (detail or depth or subject.expanded)
    if detail == "nodes" or (is_automatic and subject.centre):
        return "nodes", _fitted(subject, by_node(subject), exact, loose)
    if detail == "blocks":
        return "blocks", _fitted(subject, by_block(subject), exact, loose)
    is_fragmented = _is_fragmented(subject)
    if is_automatic and not is_fragmented and (nodes := _nodes_if_few(subject, exact)):
        return "nodes", nodes
    shows_blocks = is_fragmented and not (detail or depth)
    roots = by_block(subject) if shows_blocks else by_side(subject)
    page = Page(subject, _fitted(subject, roots, exact, loose), exact, loose)
    page.open_expanded()
    if depth:
        page.open_to(depth)
    else:
        page.open_oversized()
        if not shows_blocks:
            page.fill()
    groups = page.groups()
    are_blocks = shows_blocks and all(group.kind == "block" for group in groups)
    return "blocks" if are_blocks else "modules", groups


def _nodes_if_few(subject: Subject, exact: Likeness | None) -> list[BoxGroup]:
    groups = _fitted(subject, by_node(subject), exact, None)
    if subject.changes or len(subject.nodes) <= MOST_BOXES:
        return groups if len(groups) <= MOST_BOXES else []
    has_clutter = any(is_attendant(group.nodes[0]) for group in groups)
    return groups if len(groups) <= ONE_COLUMN and not has_clutter else []


def _fitted(
    subject: Subject, groups: list[BoxGroup], exact: Likeness | None, loose: Likeness | None
) -> list[BoxGroup]:
    """Framed, and folded if they are many. Repeats whose shapes vary fold only as a last resort."""
    is_many = bool(groups) and len(groups) > NEVER_FOLDED[groups[0].kind]
    chosen = framed(subject, groups, exact if is_many else None)
    if len(chosen) <= MOST_BOXES or loose is None:
        return chosen
    tighter = framed(subject, groups, loose)
    return tighter if len(tighter) <= MOST_BOXES else chosen


def _is_fragmented(subject: Subject) -> bool:
    """Of a large model that is badly split, the blocks are the story."""
    partition = subject.partition
    own = len(subject.nodes) - len(subject.holders)
    if partition is None or not MOST_BOXES < own == partition.summary.nodes:
        return False
    return len(partition.blocks) > FEW_BLOCKS or len(partition.reasons) > FEW_NODES
