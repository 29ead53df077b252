"""The app, and the way in. Its parts:

- ``lines``, ``theme``: styled text that is never markup, and the names of the colours
- ``line_view``, ``cursor_list``, ``document``, ``graph_view``: panes that draw only what shows
- ``job_bar``: slow work, with its progress and its failures
- ``dialog``, ``key_bar``: the frame of a modal screen, and a footer
"""

from textual.app import App
from textual.binding import Binding
from textual.keys import _character_to_key

from trtviz.session import Session
from trtviz.tui.theme import DARK, LIGHT


class TrtvizApp(App[None]):
    BINDINGS = [Binding("ctrl+c", "quit", "Quit", show=False, priority=True)]

    def __init__(self, session: Session, *, view_only: bool = False) -> None:
        super().__init__()
        self.session = session
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name

    def action_press(self, key: str) -> None:
        """A click on a key's hint."""
        self.simulate_key(_character_to_key(key) if len(key) == 1 else key.replace("esc", "escape"))


def run_tui(session: Session, *, view_only: bool = False) -> None:
    TrtvizApp(session, view_only=view_only).run()
