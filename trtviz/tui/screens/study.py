"""What the screens that may hand back settings have in common."""

from collections.abc import Callable
from pathlib import Path

from compiler.settings.options import Settings
from trtviz.session.session import Session
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.kit.prompt import Prompt, typed_path


class Study(Dialog[Settings]):
    DEFAULT_CSS = "Study > #frame { width: 100%; max-width: 150; height: 100%; max-height: 52; }"

    def __init__(self, heading: str, session: Session) -> None:
        super().__init__(heading)
        self.session, self.bar = session, JobBar()

    def action_close(self) -> None:
        """Escape first stops a job that needs the worker. One that only counts is left behind."""
        if self.bar.jobs and self.needs_worker():
            self.session.cancel()
        else:
            super().action_close()

    def needs_worker(self) -> bool:
        return not self.session.is_partitioned()

    def ask_for_file(self, heading: str, offer: str, use: Callable[[Path], None]) -> None:
        def answered(name: str | None) -> None:
            if name:
                use(typed_path(name))

        if not self.bar.jobs:
            self.app.push_screen(Prompt(heading, offer), answered)


def labelled(label: str, text: str, role: str = "") -> Line:
    return [Styled(f"{label:<6}  ", "muted"), Styled(text, role)]
