"""Asking for one line of text."""

from pathlib import Path

from textual.app import ComposeResult
from textual.widgets import Input

from trtviz.tui.kit.dialog import Dialog


class Prompt(Dialog[str]):
    DEFAULT_CSS = """
    Prompt > #frame { height: auto; max-width: 76; }
    Prompt Input { margin: 1 0; }
    """
    HINTS = (("enter", "accept"),)

    def __init__(self, heading: str, offer: str) -> None:
        super().__init__(heading)
        self.offer = offer

    def body(self) -> ComposeResult:
        yield Input(self.offer, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip() or None)


def typed_path(text: str) -> Path:
    try:
        return Path(text.strip()).expanduser()
    except RuntimeError:  # no user has that name, so it is a file's
        return Path(text.strip())
