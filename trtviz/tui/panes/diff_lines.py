"""The text of a diff's rows."""

import re

from compiler.base.text import plural
from compiler.graph.size_names import brief
from compiler.graph.snapshot import Node
from trtviz.tui.kit.lines import Line, Styled, clip, width_of
from trtviz.tui.model.listing import Edit, Gap

SIDES = {"before": ("- ", "bad", "removed"), "after": ("+ ", "good", "added")}
WORD = re.compile(r"[\w.]+|.", re.DOTALL)


def diff_line(row: Edit | Gap, width: int, is_selected: bool) -> Line:
    if isinstance(row, Gap):
        return [Styled(f"  ⋯ {plural(len(row.nodes), 'unchanged node')}", "edge")]
    if row.side != "both":
        return _half(row, row.side, width, is_selected)
    left = (width - 1) // 2
    return [
        *_half(row, "before", left, is_selected),
        Styled("│", "faint"),
        *_half(row, "after", width - left - 1, is_selected),
    ]


def _half(edit: Edit, side: str, width: int, is_selected: bool) -> Line:
    node, other = (edit.before, edit.after) if side == "before" else (edit.after, edit.before)
    if node is None or edit.status == "same":
        return clip([Styled(f"  {_text(node)}" if node else "", "muted")], width)
    sign, colour, ground = SIDES[side]
    words = _compared(node, other, colour, width - len(sign)) if other else [Styled(_text(node))]
    line = clip([Styled(sign, f"bold {colour}"), *words], width)
    return line if is_selected else [s._replace(role=f"{s.role} on {ground}") for s in line]


def _compared(node: Node, other: Node, colour: str, width: int) -> Line:
    """The words that the other side lacks stand out, and the first is kept in view."""
    shared = set(WORD.findall(_text(other)))
    words = [Styled(w, "" if w in shared else f"bold {colour}") for w in WORD.findall(_text(node))]
    first = next((index for index, word in enumerate(words) if word.role), 0)
    if first < 2 or width_of(words[: first + 1]) < width:
        return words
    start = first
    while start > 1 and width_of([words[0], *words[start - 1 : first + 1]]) < width - 6:
        start -= 1
    return [words[0], Styled(" …", "muted"), *words[start:]]


def _text(node: Node) -> str:
    """The value comes last, since a narrow pane cuts the end off. ``aten`` says nothing."""
    call = node._replace(op=node.op.removeprefix("aten.").removesuffix(".default")).call
    if node.kind == "output":
        return call
    return f"{node.name} = {call if node.kind == 'op' else node.kind}  {brief(node.value)}"
