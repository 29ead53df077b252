"""A dialog that only shows text."""

from collections.abc import Iterable

from textual.app import ComposeResult

from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.key_bar import Hint
from trtviz.tui.kit.lines import Line


class Reader(Dialog[None]):
    DEFAULT_CSS = """
    Reader > #frame { height: auto; max-height: 100%; max-width: 110; }
    Reader #frame Document { height: auto; }
    Reader KeyBar { margin-top: 1; }
    """
    BINDINGS = [("y", "copy", "Copy")]
    HINTS: tuple[Hint, ...] = (("j k", "scroll"), ("y", "copy"))

    def __init__(self, heading: str, lines: Iterable[Line]) -> None:
        super().__init__(heading)
        self.document = Document(lines)

    def body(self) -> ComposeResult:
        yield self.document

    def action_copy(self) -> None:
        self.copy(self.document.text)
