"""Lines of prose that wrap and scroll."""

from collections.abc import Iterable

from textual.binding import Binding

from trtviz.tui.line_view import LineView
from trtviz.tui.lines import Line, plain, wrap


class Document(LineView, can_focus=True):
    BINDINGS = [
        Binding("j,down", "lines(1)", "Down", show=False),
        Binding("k,up", "lines(-1)", "Up", show=False),
        Binding("pagedown,space,ctrl+d", "page(1)", "Page down", show=False),
        Binding("pageup,ctrl+u", "page(-1)", "Page up", show=False),
    ]

    def __init__(self, lines: Iterable[Line] = (), *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._lines = list(lines)
        self._wrapped: tuple[int, list[Line]] | None = None

    @property
    def text(self) -> str:
        return "\n".join(map(plain, self._lines))

    @property
    def count(self) -> int:
        return len(self._rows)

    def show(self, lines: Iterable[Line]) -> None:
        self._lines, self._wrapped, self.top = list(lines), None, 0
        self.refresh()

    def line(self, index: int, width: int) -> Line:
        return self._rows[index]

    def action_lines(self, lines: int) -> None:
        self.scroll_lines(lines)

    def action_page(self, direction: int) -> None:
        self.scroll_lines(direction * max(self.size.height - 2, 1))

    @property
    def _rows(self) -> list[Line]:
        width = max(self.size.width - 2, 10)  # as if the scroll bar were always there
        if self._wrapped is None or self._wrapped[0] != width:
            self._wrapped = width, [row for line in self._lines for row in wrap(line, width)]
        return self._wrapped[1]
