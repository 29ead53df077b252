"""The base of every pane: it draws only the lines that are on screen."""

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from trtviz.tui.lines import Line, Span, clip
from trtviz.tui.theme import style_of

WHEEL_LINES = 3


class LineView(Widget):
    """A subclass gives ``count`` and ``line``.

    It scrolls by itself, since Textual's ``ScrollView`` lays the whole screen out again whenever
    its content changes length, and here that is nearly every key press.
    """

    ALLOW_SELECT = False
    BACKGROUND = "paper"
    top = 0

    @property
    def count(self) -> int:
        return 1

    def line(self, index: int, width: int) -> Line:
        raise NotImplementedError

    def background(self, index: int) -> str:
        return self.BACKGROUND

    def clicked(self, index: int, event: events.Click) -> None:
        """A click on a line, where no span has an action."""

    @property
    def line_width(self) -> int:
        return max(self.size.width - 2 * self._overflows, 0)

    def visible_lines(self) -> list[Line]:
        end = min(self.top + self.size.height, self.count)
        return [self.line(index, self.line_width) for index in range(self.top, end)]

    def scroll_lines(self, lines: int) -> None:
        self.top = max(min(self.top + lines, self.count - self.size.height), 0)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index, width, dark = self.top + y, self.line_width, self.app.current_theme.dark
        present = index < self.count
        ground = self.background(index) if present else self.BACKGROUND
        segments = [
            Segment(span.text, style_of(f"ink on {ground} {span.role}", dark))
            for span in clip(self.line(index, width) if present else [], width)
        ]
        if self._overflows:
            bar = " ┃" if y in self._thumb else "  "
            segments.append(Segment(bar, style_of(f"faint on {self.BACKGROUND}", dark)))
        return Strip(segments)

    def on_resize(self) -> None:
        self.scroll_lines(0)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._overflows and event.get_content_offset_capture(self).x >= self.line_width:
            self.capture_mouse()
            self.on_mouse_move(event)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self.app.mouse_captured is self:
            share = event.get_content_offset_capture(self).y / max(self.size.height - 1, 1)
            self.scroll_lines(round(share * (self.count - self.size.height)) - self.top)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    async def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if place is None or place.x >= self.line_width or self.top + place.y >= self.count:
            return
        index = self.top + place.y
        if action := _span_at(
            clip(self.line(index, self.line_width), self.line_width), place.x
        ).action:
            await self.run_action(action)
        else:
            self.clicked(index, event)

    @property
    def _overflows(self) -> bool:
        return self.count > self.size.height

    @property
    def _thumb(self) -> range:
        height = self.size.height
        length = max(height * height // self.count, 1)
        start = round((height - length) * self.top / (self.count - height))
        return range(start, start + length)


def _span_at(line: Line, x: int) -> Span:
    for span in line:
        if (x := x - cell_len(span.text)) < 0:
            return span
    return Span("")
