"""After a pass has failed: the settings that get past it, to apply one."""

from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.graph.lowered import LoweredModel
from compiler.graph.stopped import failure_sentence
from trtviz.session.session import Session
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.lines import Line, Styled, fit
from trtviz.tui.kit.table import Table
from trtviz.tui.screens.study import Study, labelled
from trtviz.ways_past import Attempt, search

CHANGE_CELLS = 44


class WaysPastScreen(Study):
    DEFAULT_CSS = """
    WaysPastScreen > #frame { max-height: 26; }
    WaysPastScreen > #frame > Document { padding: 0 0 0 2; border-top: solid $faint; }
    """
    BINDINGS = [Binding("a", "close", "Close", show=False)]
    HINTS = (("j k", "move"), ("enter", "apply"))

    def __init__(self, session: Session, stopped: LoweredModel) -> None:
        assert stopped.failure is not None
        super().__init__(f"Ways past {stopped.failure.name}", session)
        self.stopped, self.attempts = stopped, list[Attempt]()
        self.failed = labelled("Failed", failure_sentence(stopped.failure), "muted")
        self.table = Table(self._row, lambda _: f"  {'change':<{CHANGE_CELLS}}  outcome")
        self.details = Document([self.failed])

    def body(self) -> ComposeResult:
        yield from (*self.table.with_heading(), self.details, self.bar)

    def on_mount(self) -> None:
        self.bar.run("Trying settings", partial(search, self.session, self.stopped), self._show)

    def needs_worker(self) -> bool:
        return True

    def on_table_moved(self) -> None:
        for attempt in self.attempts[self.table.cursor :][:1]:
            said = [labelled("Change", attempt.change), labelled("Gives", attempt.outcome)]
            self.details.show([*said, [], self.failed])

    def on_table_chosen(self) -> None:
        if self.attempts:
            self.dismiss(self.attempts[self.table.cursor].settings)

    def _show(self, attempts: list[Attempt]) -> None:
        self.attempts = sorted(attempts, key=lambda attempt: not attempt.passed)
        self.table.fill(len(attempts))
        self.on_table_moved()
        if any(attempt.passed for attempt in attempts):
            self.bar.say("Each ✓ was lowered and partitioned. v verifies it once it is applied.")
        else:
            self.bar.say("No setting was found that gets past it.", "warn")

    def _row(self, index: int, width: int) -> Line:
        attempt = self.attempts[index]
        sign = Styled("✓ ", "good") if attempt.passed else Styled("✗ ", "bad")
        outcome = Styled(f"  {attempt.outcome}", "" if attempt.passed else "muted")
        return [sign, Styled(fit(attempt.change, CHANGE_CELLS), "bold"), outcome]
