"""The app, and the way in. What a new pane or screen builds on:

- ``lines``, ``theme``: styled text that is never markup, and the names of the colours
- ``line_view``, ``document``, ``table``, ``graph_view``: panes that draw only what shows
- ``job_bar``: slow work, with its progress and its failures
- ``dialog``, ``key_bar``: the frame of a modal screen, and a footer
"""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textual.app import App
from textual.binding import Binding

from compiler.base.errors import TrtvizError
from compiler.partition.costs import CostModel
from compiler.settings.options import Settings
from trtviz.session.session import Session
from trtviz.tui.controllers.steering import start_lowering
from trtviz.tui.kit.jobs import BackgroundJob
from trtviz.tui.kit.key_bar import KEY_NAMES
from trtviz.tui.kit.theme import DARK, LIGHT
from trtviz.tui.main_screen import MainScreen

ENDINGS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)


class TrtvizApp(App[None]):
    TITLE = "trtviz"
    COMMANDS = set()
    BINDINGS = [Binding("ctrl+c", "quit", "Quit", show=False, priority=True)]

    def __init__(
        self,
        session: Session,
        *,
        view_only: bool = False,
        lowering: BackgroundJob[CostModel] | None = None,
        settings_file: Path | None = None,
    ) -> None:
        super().__init__()
        self.session, self._given = session, session
        self.settings_files = [settings_file] if settings_file else []
        """Those that were loaded or saved here, which saving may change without asking."""
        self.crash: BaseException | None = None
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = (LIGHT if _terminal_is_light() else DARK).name
        self.main = MainScreen(session, view_only, lowering)

    def on_mount(self) -> None:
        self.push_screen(self.main)
        if not self.is_headless:
            for number in ENDINGS:
                asyncio.get_running_loop().add_signal_handler(number, self.exit)

    def on_unmount(self) -> None:
        self._release(self.session)

    def action_press(self, key: str) -> None:
        """A click on a key's hint."""
        self.simulate_key(KEY_NAMES.get(key, key))

    def action_switch_theme(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name

    def action_reload(self) -> None:
        """Open the file afresh, with the same settings and at the same place."""
        old, view_only = self.session, self.main.workspace.view_only
        try:
            self.session, handover = self.main.reloading.reopen()
        except TrtvizError as error:
            self.main.bar.say(f"{error} This is still the old one; R tries again.", "bad")
            return
        self._release(old)
        self.main = MainScreen(self.session, view_only, None, handover)
        self.switch_screen(self.main)

    def _fatal_error(self) -> None:
        """In place of Textual's traceback, which would print every node among its locals."""
        self.crash = sys.exception()
        self.panic()

    def _release(self, session: Session) -> None:
        """Whoever passed a session in still owns it."""
        session.cancel()
        if session is not self._given:
            session.close()


def run_tui(
    session: Session, *, view_only: bool = False, settings_file: Path | None = None
) -> Settings:
    """Gives the settings that the user ends with. A bad file raises before any screen shows."""
    lowering = None if view_only else start_lowering(session)
    app = TrtvizApp(session, view_only=view_only, lowering=lowering, settings_file=settings_file)
    with _signals_restored():
        app.run()
    if app.crash:
        raise app.crash
    return app.session.lasting()


@contextmanager
def _signals_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in ENDINGS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _terminal_is_light() -> bool:
    return os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
