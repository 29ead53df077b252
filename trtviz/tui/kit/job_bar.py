"""The line that shows the running job, and otherwise the latest message."""

import time
from collections.abc import Callable
from typing import Any

from textual.geometry import Size
from textual.message import Message

from compiler.base.errors import TrtvizError, first_line
from compiler.protocol.progress import Progress
from trtviz.session.executors import Cancelled, WorkerLost
from trtviz.tui.kit.jobs import BackgroundJob, Returned
from trtviz.tui.kit.key_bar import hint_line
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, plain, spread, wrap

SPINNER = "◐◓◑◒"
SIGNS = {"good": "✓ ", "warn": "! ", "bad": "✗ "}
BAR_CELLS = 12
MAX_LINES = 4
TICK_SECONDS = 0.15


class JobBar(LineView):
    """Put one on a screen, and start slow work with ``run``. Callbacks come on the UI thread."""

    DEFAULT_CSS = "JobBar { height: auto; padding: 0 1; }"

    class Ticked(Message):
        """Sent a few times a second while a job runs."""

    def __init__(self) -> None:
        super().__init__()
        self.jobs: list[BackgroundJob[Any]] = []
        self.messages: list[Line] = []
        """Everything that was said, oldest first."""
        self._message: Line = []
        self._is_problem = False

    def run(
        self,
        title: str,
        work: Callable[[Progress], Returned],
        done: Callable[[Returned], object],
        failed: Callable[[BaseException], object] | None = None,
    ) -> None:
        """``title`` is like ``Building``. Without ``failed``, the bar tells of a failure itself."""
        self.follow(BackgroundJob(title, work), done, failed)

    def follow(
        self,
        job: BackgroundJob[Returned],
        done: Callable[[Returned], object],
        failed: Callable[[BaseException], object] | None = None,
    ) -> None:
        def finish() -> None:
            self.jobs.remove(job)
            self._redraw()
            if (error := job.outcome.exception()) is None:
                done(job.outcome.result())
            elif failed:
                failed(error)
            else:
                self.report(job.title, error)

        self.jobs.append(job)
        self.clear()
        job.outcome.add_done_callback(lambda _: self.call_later(finish))

    def run_quietly(self, work: Callable[[], Returned], done: Callable[[Returned], object]) -> None:
        """Work that the user did not ask for, and so is not shown unless it fails."""

        def finish() -> None:
            if error := job.outcome.exception():
                self.report(job.title, error)
            else:
                done(job.outcome.result())

        job = BackgroundJob("Background work", lambda _: work())
        job.outcome.add_done_callback(lambda _: self.call_later(finish))

    @property
    def text(self) -> str:
        return plain(self._message)

    def is_doing(self, title: str) -> bool:
        return any(job.title == title for job in self.jobs)

    def say(self, text: str, role: str = "", *, keep: bool = True) -> None:
        """``role`` is ``good``, ``warn``, ``bad`` or nothing. ``keep`` adds to ``messages``."""
        self._message = [Styled(SIGNS.get(role, ""), f"bold {role}"), Styled(text, role)]
        self._is_problem = role in ("warn", "bad")
        if keep:
            self.messages.append(self._message)
        self._redraw()

    def clear(self) -> None:
        self._message = []
        self._redraw()

    def report(self, title: str, error: BaseException, remedy: str = "") -> None:
        if isinstance(error, WorkerLost):
            self.messages += [[Styled("    "), Styled(line, "muted")] for line in error.log]
        role = "warn" if isinstance(error, Cancelled) else "bad"
        self.say(f"{failure_text(title, error)} {remedy}".rstrip(), role)

    def on_mount(self) -> None:
        self.set_interval(TICK_SECONDS, self._tick)

    @property
    def count(self) -> int:
        return len(self._rows(self.size.width)[: self.size.height])

    def line(self, index: int, width: int) -> Line:
        return self._rows(width)[index]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._rows(width))

    def _rows(self, width: int) -> list[Line]:
        # Only a problem is worth pushing the panes up for.
        rows = wrap(self._message, max(width, 10)) if self._is_problem else [self._message]
        if len(rows) > MAX_LINES:
            rows[MAX_LINES - 1 :] = [[Styled("… ", "muted"), *hint_line(("W", "shows all of it"))]]
        return [*filter(None, rows), _progress(self.jobs[0], width)] if self.jobs else rows

    def _redraw(self) -> None:
        self.refresh(layout=len(self._rows(self.size.width)) != self.size.height)

    def _tick(self) -> None:
        if self.jobs:
            self.refresh()
            self.post_message(self.Ticked())


def failure_text(title: str, error: BaseException) -> str:
    if isinstance(error, Cancelled):
        return f"{title} was cancelled."
    if isinstance(error, WorkerLost):
        return f"{error} Your settings are kept, and the next job starts a new worker."
    if isinstance(error, TrtvizError):
        return " ".join(str(error).splitlines())
    return f"{title} failed with an unexpected {first_line(error)}. Please report it."


def _progress(job: BackgroundJob[Any], width: int) -> Line:
    step, seconds = job.step, time.monotonic() - job.started
    left = [
        Styled(f"{SPINNER[int(seconds / TICK_SECONDS) % len(SPINNER)]} ", "key"),
        Styled(step.text),
    ]
    right = [Styled(f" {seconds:.0f} s  ", "muted"), *hint_line(("esc", "cancel"))]
    if step.total > 1:
        filled = BAR_CELLS * step.done // step.total
        left += [Styled("  " + "━" * filled, "key"), Styled("─" * (BAR_CELLS - filled), "faint")]
        left.append(Styled(f" {step.done:,}/{step.total:,}", "muted"))
    return spread(left, right, width)
