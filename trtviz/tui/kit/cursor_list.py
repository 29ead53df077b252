"""Lines of which one is selected."""

from textual import events
from textual.binding import Binding

from trtviz.tui.kit.line_view import LineView

MARGIN = 3


class CursorList(LineView, can_focus=True):
    BINDINGS = [
        Binding("j,down", "move(1)", "Down", show=False),
        Binding("k,up", "move(-1)", "Up", show=False),
        Binding("pagedown,ctrl+d", "page(1)", "Page down", show=False),
        Binding("pageup,ctrl+u", "page(-1)", "Page up", show=False),
        Binding("g,home", "end(0)", "First row", show=False),
        Binding("G,end", "end(1)", "Last row", show=False),
        Binding("enter", "choose", "Open the fold, block, network or body", show=False),
    ]
    cursor = 0

    def background(self, index: int) -> str:
        return "cursor" if index == self.cursor else self.BACKGROUND

    def moved(self) -> None:
        """The cursor was put somewhere."""

    def action_choose(self) -> None:
        """Enter, or a double click."""

    def move_to(self, index: int) -> None:
        self.cursor = max(min(index, self.count - 1), 0)
        self._reveal()
        self.moved()

    def action_move(self, lines: int) -> None:
        self.move_to(self.cursor + lines)

    def action_page(self, direction: int) -> None:
        lines = direction * max(self.size.height - 2, 1)
        self.scroll_lines(lines)
        self.action_move(lines)

    def action_end(self, last: int) -> None:
        self.move_to(last * self.count)

    def clicked(self, index: int, event: events.Click) -> None:
        top = self.top
        self.move_to(index)
        self.scroll_lines(top - self.top)  # what is under the pointer stays there
        if event.chain == 2:
            self.action_choose()

    def on_resize(self) -> None:
        self._reveal()

    def _reveal(self) -> None:
        height, y = self.size.height, self.cursor - self.top
        margin = min(MARGIN, height // 4)
        if -1 <= y <= height:
            self.scroll_lines(min(y - margin, 0) + max(y - (height - 1 - margin), 0))
        else:
            self.scroll_lines(y - height // 2)
