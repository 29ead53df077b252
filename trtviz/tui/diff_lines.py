"""The text of a diff's rows."""

import re

from compiler.graph.diff import node_line
from compiler.graph.snapshot import Node
from compiler.text import plural
from trtviz.tui.lines import Line, Span, clip
from trtviz.tui.listing import Edit, Gap

SIDES = {"before": ("- ", "bad", "removed"), "after": ("+ ", "good", "added")}


def diff_line(row: Edit | Gap, width: int, is_selected: bool) -> Line:
    if isinstance(row, Gap):
        return [Span(f"  ⋯ {plural(len(row.nodes), 'unchanged node')}", "faint")]
    if row.side != "both":
        return _half(row, row.side, width, is_selected)
    left = (width - 1) // 2
    return [
        *_half(row, "before", left, is_selected),
        Span("│", "faint"),
        *_half(row, "after", width - left - 1, is_selected),
    ]


def _half(edit: Edit, side: str, width: int, is_selected: bool) -> Line:
    node, other = (edit.before, edit.after) if side == "before" else (edit.after, edit.before)
    if node is None or edit.status == "same":
        return clip([Span(f"  {_text(node)}" if node else "", "muted")], width)
    sign, colour, ground = SIDES[side]
    line = clip([Span(sign, f"bold {colour}"), *_compared(node, other, colour)], width)
    return line if is_selected else [s._replace(role=f"{s.role} on {ground}") for s in line]


def _compared(node: Node, other: Node | None, colour: str) -> Line:
    """The words that the other side lacks stand out."""
    if other is None:
        return [Span(_text(node))]
    shared = set(_words(other))
    return [Span(word, "" if word in shared else f"bold {colour}") for word in _words(node)]


def _words(node: Node) -> list[str]:
    return re.findall(r"[\w.]+|.", _text(node), re.DOTALL)


def _text(node: Node) -> str:
    """The namespace and the usual overload take room, and say nothing."""
    short = node.op.removeprefix("aten.").removesuffix(".default")
    return node_line(node._replace(op=short))
