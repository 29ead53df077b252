"""The base of every pane: it draws only the lines that are on screen."""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.filter import ANSIToTruecolor, LineFilter
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from trtviz.tui.kit.lines import Line, Styled, clip
from trtviz.tui.kit.theme import style_of

WHEEL_LINES = 3


class Viewport(NamedTuple):
    """What is on screen."""

    size: Size
    rows: list[tuple[str, Line, str]]
    """Each one's background, text and piece of the scroll bar."""


class LineView(Widget):
    """A subclass gives ``count`` and ``line``.

    It scrolls by itself, since Textual's ``ScrollView`` lays the whole screen out again whenever
    its content changes length, and here that is nearly every key press.
    """

    ALLOW_SELECT = False
    BACKGROUND = "paper"
    top = 0
    _frame: Viewport | None = None
    _is_due = _is_dark = False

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
        end, width = min(self.top + self.size.height, self.count), self.line_width
        return [self.line(index, width) for index in range(self.top, end)]

    def scroll_lines(self, lines: int) -> None:
        self.top = max(min(self.top + lines, self.count - self.size.height), 0)
        self.redraw()

    def redraw(self) -> None:
        """Like ``refresh``, but only the lines that differ are painted and sent to the terminal."""
        self._is_due = True
        self.check_idle()

    def on_idle(self) -> None:
        if not self._is_due:
            return
        self._is_due, old = False, self._frame
        if old is None or old.size != self.size:
            self.refresh()
            return
        self._frame = new = self._make_frame()
        if changed := [y for y, row in enumerate(new.rows) if row != old.rows[y]]:
            self.refresh(*(Region(0, y, new.size.width, 1) for y in changed))

    def refresh(self, *regions: Region, **details: bool) -> Self:
        if not regions:
            self._frame = None
        return super().refresh(*regions, **details)

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._frame is None or self._frame.size != self.size:
            self._frame = self._make_frame()
        self._is_dark = self.app.current_theme.dark
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        frame = self._frame or self._make_frame()
        ground, line, bar = frame.rows[y]
        segments = [
            Segment(
                "".join(s.text for s in run), style_of(f"ink on {ground} {role}", self._is_dark)
            )
            for role, run in groupby(clip(line, frame.size.width - len(bar)), attrgetter("role"))
        ]
        if bar:
            segments.append(Segment(bar, style_of(f"faint on {self.BACKGROUND}", self._is_dark)))
        return Strip(segments, frame.size.width)

    def get_line_filters(self) -> list[LineFilter]:
        """Our colours are all exact, so this filter would only take time."""
        return [f for f in super().get_line_filters() if not isinstance(f, ANSIToTruecolor)]

    def _make_frame(self) -> Viewport:
        size, lines = self.size, self.visible_lines()
        thumb = self._thumb if self._overflows else None
        rows = [
            (
                self.background(self.top + y) if y < len(lines) else self.BACKGROUND,
                lines[y] if y < len(lines) else [],
                "" if thumb is None else " ┃" if y in thumb else "  ",
            )
            for y in range(size.height)
        ]
        return Viewport(size, rows)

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
        return self.count > self.size.height > 0

    @property
    def _thumb(self) -> range:
        height = self.size.height
        length = max(height * height // self.count, 1)
        start = round((height - length) * self.top / (self.count - height))
        return range(start, start + length)


def _span_at(line: Line, x: int) -> Styled:
    for span in line:
        if (x := x - cell_len(span.text)) < 0:
            return span
    return Styled("")
