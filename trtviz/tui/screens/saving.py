"""Saving the settings from the UI, which first asks about a file that it has not loaded."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, cast

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.errors import InputError
from compiler.base.files import is_stream, safe_filename
from compiler.base.outputs import Guard, is_same_file
from compiler.settings.file import SETTINGS_FILE, write_settings
from compiler.settings.options import Settings
from trtviz.session.session import Session
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Styled, fit_end
from trtviz.tui.kit.prompt import Prompt, typed_path

if TYPE_CHECKING:
    from trtviz.tui.app import TrtvizApp

PATH_CELLS = 70


class Overwrite(Dialog[bool]):
    """Only ``y`` agrees, so that a second press of enter cannot cost a file."""

    DEFAULT_CSS = """
    Overwrite > #frame { height: auto; max-width: 76; }
    Overwrite #frame Document { height: auto; margin: 1 0; }
    """
    BINDINGS = [Binding("y", "agree", "Write over it"), Binding("n", "close", "Keep it")]
    HINTS = (("y", "write over it"), ("n", "keep it"))

    def __init__(self, path: Path) -> None:
        super().__init__("Write over this settings file?")
        self.path = path

    def body(self) -> ComposeResult:
        name = Styled(fit_end(str(self.path.absolute()), PATH_CELLS), "bold")
        remark = Styled("It was not loaded here. Its values would go; its comments would stay.")
        yield Document([[name], [remark]])

    def action_agree(self) -> None:
        self.dismiss(True)


class SettingsSaver:
    """One saving of ``settings``: the name, the question if there is one, and the outcome."""

    def __init__(self, session: Session, settings: Settings, bar: JobBar) -> None:
        self.session, self.settings, self.bar = session, settings, bar
        self.app = cast("TrtvizApp", bar.app)

    def ask(self, heading: str) -> None:
        offer = f"{safe_filename(self.session.path.stem)}.toml"
        self.app.push_screen(Prompt(heading, offer), self._named)

    def _named(self, name: str | None) -> None:
        if not name:
            return
        path = typed_path(name)
        try:
            Guard.of(self.settings.files(), self.session.path).check(path, SETTINGS_FILE)
        except (InputError, ValueError) as error:  # the second: a name that no file can have
            self._failed(error)
            return
        is_known = any(is_same_file(path, known) for known in self.app.settings_files)
        if path.exists() and not is_stream(path) and not is_known:
            self.app.push_screen(Overwrite(path), lambda agreed: self._answered(path, agreed))
        else:
            self._write(path)

    def _answered(self, path: Path, agreed: bool | None) -> None:
        if agreed:
            self._write(path)
        else:
            self.bar.say(f"Not saved: {path} is as it was. S tries again.", "warn")

    def _write(self, path: Path) -> None:
        try:
            write_settings(self.session.lasting(self.settings), path)
        except InputError as error:
            self._failed(error)
            return
        self.app.settings_files.append(path)
        self.bar.say(f"Saved. Any command takes --settings {shlex.quote(str(path))}", "good")

    def _failed(self, error: Exception) -> None:
        self.bar.say(f"{error} S tries again.", "bad")
