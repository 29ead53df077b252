"""The line in which a search or a filter is typed."""

from textual.binding import Binding
from textual.message import Message
from textual.widgets import Input

from trtviz.tui.model.query import SYNTAX


class QueryBox(Input):
    DEFAULT_CSS = """
    QueryBox, QueryBox:focus { display: none; background: $band; padding: 0 1; }
    """
    BINDINGS = [Binding("escape", "abandon", show=False)]

    class Abandoned(Message):
        """Escape."""

    def __init__(self) -> None:
        super().__init__(compact=True, select_on_focus=False)
        self.cursor_blink = False
        self.purpose = ""

    def open(self, purpose: str, text: str) -> None:
        with self.prevent(Input.Changed):
            self.purpose, self.value, self.placeholder = purpose, text, f"{purpose}: {SYNTAX}"
        self.cursor_position, self.display = len(text), True
        self.screen.set_focus(self)

    def close(self) -> None:
        self.purpose, self.display = "", False

    def action_abandon(self) -> None:
        self.post_message(self.Abandoned())
