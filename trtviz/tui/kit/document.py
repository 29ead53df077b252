"""Lines of prose that wrap and scroll."""

from collections.abc import Iterable

from textual.binding import Binding
from textual.geometry import Size

from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, plain, wrap

FRAME_LINES = 4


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
        if self.styles.is_auto_height:
            self.refresh(layout=True)
        self.redraw()

    def line(self, index: int, width: int) -> Line:
        return self._rows[index]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """With ``height: auto``, it leaves room for the frame of a dialog."""
        return min(len(self._wrap(width)), viewport.height - FRAME_LINES)

    def visible_lines(self) -> list[Line]:
        return self._rows[self.top : self.top + self.size.height]

    def action_lines(self, lines: int) -> None:
        self.scroll_lines(lines)

    def action_page(self, direction: int) -> None:
        self.scroll_lines(direction * max(self.size.height - 2, 1))

    @property
    def _rows(self) -> list[Line]:
        return self._wrap(self.size.width)

    def _wrap(self, outer_width: int) -> list[Line]:
        width = max(outer_width - 2, 10)  # as if the scroll bar were always there
        if self._wrapped is None or self._wrapped[0] != width:
            self._wrapped = width, [row for line in self._lines for row in wrap(line, width)]
        return self._wrapped[1]
