"""Rows under a heading, each made only when it is drawn."""

from collections.abc import Callable

from textual.message import Message

from trtviz.tui.kit.cursor_list import CursorList
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled


class Table(CursorList):
    class Moved(Message):
        """The cursor is on another row."""

    class Chosen(Message):
        """Enter, or a double click."""

    def __init__(self, row: Callable[[int, int], Line], heading: Callable[[int], str]) -> None:
        """``row`` is given an index and a width, and ``heading`` a width."""
        super().__init__()
        self._row, self._heading, self._count = row, heading, 0

    def with_heading(self) -> list[LineView]:
        return [_Heading(self._heading), self]

    def fill(self, count: int) -> None:
        self._count = count
        self.move_to(self.cursor)

    @property
    def count(self) -> int:
        return self._count

    def line(self, index: int, width: int) -> Line:
        mark = Styled("▸ " if index == self.cursor else "  ", "bold key")
        return [mark, *self._row(index, self.size.width)]

    def moved(self) -> None:
        self.post_message(self.Moved().set_sender(self))

    def action_choose(self) -> None:
        self.post_message(self.Chosen())


class _Heading(LineView):
    DEFAULT_CSS = "_Heading { height: 1; }"

    def __init__(self, text: Callable[[int], str]) -> None:
        super().__init__()
        self._text = text

    def line(self, index: int, width: int) -> Line:
        return [Styled(f"  {self._text(width)}", "bold muted")]
