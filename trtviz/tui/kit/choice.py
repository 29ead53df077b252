"""A form field that is one of a few words."""

from collections.abc import Sequence

from textual.binding import Binding

from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled


class Choice(LineView, can_focus=True):
    DEFAULT_CSS = "Choice { height: 1; }"
    BINDINGS = [Binding("right,space,l", "turn(1)"), Binding("left,h", "turn(-1)")]

    def __init__(self, choices: Sequence[str], value: str, *, id: str) -> None:
        super().__init__(id=id)
        self.choices, self.value = choices, value

    def background(self, index: int) -> str:
        return "cursor" if self.has_focus else self.BACKGROUND

    def line(self, index: int, width: int) -> Line:
        return [
            Styled(f"◉ {word}  ", "bold", f"pick({word!r})")
            if word == self.value
            else Styled(f"○ {word}  ", "muted", f"pick({word!r})")
            for word in self.choices
        ]

    def action_pick(self, word: str) -> None:
        self.value = word
        self.refresh()

    def action_turn(self, step: int) -> None:
        self.action_pick(self.choices[(self.choices.index(self.value) + step) % len(self.choices)])
