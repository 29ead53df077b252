"""A diff as rows: the changes, a little context, and a gap for the rest."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from compiler.graph.diff import Change
from trtviz.tui.model.listing import Edit, Gap, Row

CONTEXT = 2


def diff_rows(changes: Sequence[Change], side_by_side: bool, with_weights: bool) -> list[Row]:
    """No rows if nothing changed. Weights show if asked for, or if only they changed."""
    shown = [change for change in changes if change.node.kind != "weight"]
    if with_weights or all(change.status == "same" for change in shown):
        shown = list(changes)
    runs = [list(run) for _, run in groupby(shown, lambda change: change.status == "same")]
    if all(run[0].status == "same" for run in runs):
        return []
    rows: list[Row] = []
    for index, run in enumerate(runs):
        if run[0].status == "same":
            head, tail = CONTEXT * (index > 0), CONTEXT * (index < len(runs) - 1)
            rows += _context(run, head, tail, "both" if side_by_side else "after")
        else:
            rows += _paired(run) if side_by_side else _unified(run)
    return rows


def _context(run: list[Change], head: int, tail: int, side: str) -> list[Row]:
    end = len(run) - tail
    if end - head < 2:
        return [Edit(*change, side) for change in run]
    gap = Gap([change.node for change in run[head:end]])
    return [*(Edit(*c, side) for c in run[:head]), gap, *(Edit(*c, side) for c in run[end:])]


def _unified(run: list[Change]) -> Iterator[Edit]:
    for change in run:
        if change.before:
            yield Edit(*change, "before")
        if change.after:
            yield Edit(*change, "after")


def _paired(run: list[Change]) -> list[Edit]:
    """A removed node shares its row with the added one that follows it."""
    rows: list[Edit] = []
    for change in run:
        if change.status == "added" and rows and rows[-1].status == "removed":
            rows[-1] = Edit("changed", rows[-1].before, change.after, "both")
        else:
            rows.append(Edit(*change, "both"))
    return rows
