"""The frame of every modal screen."""

from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

from compiler.base.text import printable
from trtviz.tui.kit.key_bar import Hint, KeyBar

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    """A subclass gives ``body``. Escape, q and a click outside dismiss it with None."""

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $paper 60%; }
    Dialog > #frame {
        width: 100%; max-width: 120; height: 100%; max-height: 50; padding: 0 1; background: $paper;
        border: round $key; border-title-color: $ink; border-title-style: bold;
    }
    Dialog Document, Dialog CursorList { height: 1fr; }
    """
    BINDINGS = [Binding("escape,q", "close", "Close", show=False)]
    HINTS: tuple[Hint, ...] = ()

    def __init__(self, heading: str) -> None:
        super().__init__()
        self.heading = heading

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with Vertical(id="frame") as frame:
            frame.border_title = literal(self.heading)
            yield from self.body()
            yield KeyBar(*self.HINTS, ("esc", "close"))

    def retitle(self, heading: str) -> None:
        set_title(self.query_one("#frame"), heading)

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.notify("Copied.", timeout=2)

    def action_close(self) -> None:
        self.dismiss(None)

    def action_pass_on(self, key: str) -> None:
        """Close, and press ``key`` on the screen below."""
        self.dismiss(None)
        self.app.call_later(self.app.simulate_key, key)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_close()


def literal(text: str) -> Content:
    """For wherever Textual would read a string as markup: titles, labels, options and cells."""
    return Content(printable(text))


def set_title(widget: Widget, text: str, which: str = "border_title") -> None:
    """Only if it differs, since setting a title paints the whole widget again."""
    if getattr(widget, which) != (title := literal(text)).markup:
        setattr(widget, which, title)
