"""The footer: the main keys, as many as fit."""

from collections.abc import Iterable

from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, joined, keyed, spread, width_of

Hint = tuple[str, str]
"""Keys, with spaces between them, and what they do: ``("+ -", "block size")``."""
KEY_NAMES = {
    "esc": "escape",
    "[": "left_square_bracket",
    "]": "right_square_bracket",
    "+": "plus",
    "-": "minus",
    "/": "slash",
    "?": "question_mark",
}
"""Textual's names for the keys that hints show."""


class KeyBar(LineView):
    """A click presses the key. The last hint is at the right, and always shows."""

    DEFAULT_CSS = "KeyBar { height: 1; padding: 0 1; background: $band; }"
    BACKGROUND = "band"

    def __init__(self, *hints: Hint) -> None:
        super().__init__()
        self._hints = hints

    def line(self, index: int, width: int) -> Line:
        *parts, last = map(hint_line, self._hints)
        while parts and width_of(joined([*parts, last], "  ")) > width:
            parts.pop()
        return spread(joined(parts, "  "), last, width)


def hint_line(hint: Hint) -> Line:
    keys, label = hint[0].split(), hint[1]
    others = [Styled(f"{key} ", "bold key", _pressing(key)) for key in keys[:-1]]
    return [*others, *keyed(keys[-1], label, _pressing(keys[-1]))]


def hints_line(hints: Iterable[Hint]) -> Line:
    return joined(map(hint_line, hints), "   ")


def _pressing(key: str) -> str:
    return f"app.press({key!r})"
