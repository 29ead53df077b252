"""The dialog that writes a map."""

import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.widgets import Input

from compiler.base.errors import InputError
from compiler.base.files import safe_filename
from compiler.base.outputs import is_of_kind
from compiler.base.text import printable
from compiler.partition.stages import PARTITION_STAGES
from trtviz.compare import ModelComparison
from trtviz.maps import FORMATS, MapResult, export_map
from trtviz.maps.formats import ENDINGS, map_kind
from trtviz.maps.page import Outcome
from trtviz.maps.subject import PREVIOUS
from trtviz.session.session import Session
from trtviz.tui.kit.choice import Choice
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Line, Styled, fit, fit_end
from trtviz.tui.kit.prompt import typed_path

AUTOMATIC, NO_OVERLAY = "by size", "none"
NAME_CELLS = 14
DEPTHS = (1, 2, 3)


class Answered(Message):
    """A question has another answer."""


class _Question(Choice):
    def __init__(self, label: str, choices: list[str]) -> None:
        super().__init__(choices, choices[0], id=label.lower())
        self.label = label

    def line(self, index: int, width: int) -> Line:
        return [Styled(f"{self.label:<9}", "muted"), *super().line(index, width)]

    def action_pick(self, word: str) -> None:
        super().action_pick(word)
        self.post_message(Answered())


class ExportScreen(Dialog[None]):
    DEFAULT_CSS = """
    ExportScreen > #frame { width: 78; max-width: 100%; height: auto; max-height: 100%; }
    ExportScreen Input { margin-top: 1; background: $band; }
    ExportScreen > #frame > Document { height: 3; }
    """
    BINDINGS = [
        Binding("enter", "export", "Write the map", show=False, priority=True),
        Binding("down", "app.focus_next", "Next question", show=False),
        Binding("up", "app.focus_previous", "Previous question", show=False),
    ]
    HINTS = (("enter", "write"), ("tab", "next line"), ("space", "change"))

    def __init__(
        self,
        session: Session,
        stage: str,
        node: str | None,
        results: Mapping[str, Outcome] = {},
        edit: ModelComparison | None = None,
    ) -> None:
        """An html map includes ``results``. ``edit`` compares with the version before."""
        super().__init__(f"Export a map: {stage}")
        self.session, self.stage = session, stage
        self._scopes = _scopes(session, stage, node)
        self._scopes |= {"the edit": {"stage": "exported", "since": edit}} if edit else {}
        self._results = results
        self._openings = _openings(session, node)
        self._cancel = threading.Event()
        self._bar, self._note = JobBar(), Document()
        self._asked = [_Question(*question) for question in self._questions().items()]
        self._offered = self._offer()
        self._file = Input(placeholder=f"a {ENDINGS} file", compact=True)
        self._note.can_focus = False

    def body(self) -> ComposeResult:
        self._file.value = self._offered
        yield from (self._file, self._note, *self._asked, self._bar)

    def on_input_changed(self) -> None:
        path = self._path
        there = [Styled(_warning(path), "warn")]
        folder = [Styled(fit_end(f"In {path.absolute().parent}", 70), "muted")]
        self._note.show([folder, there, [Styled(self._holdings(), "muted")]])

    def on_answered(self) -> None:
        """A name that the user typed is kept, though its extension follows the format."""
        typed, before, self._offered = self._file.value, self._offered, self._offer()
        if typed == before:
            self._file.value = self._offered
        elif Path(before).suffix != Path(self._offered).suffix and self._path.name:
            self._file.value = str(Path(typed).with_suffix(Path(self._offered).suffix))

    def on_unmount(self) -> None:
        self._cancel.set()

    def action_export(self) -> None:
        if not self._bar.jobs:
            self._cancel = threading.Event()
            work = partial(export_map, self.session, self._path, cancel=self._cancel)
            results = list(self._results.values()) if self._is_page else []
            options: dict[str, Any] = {**self._options(), "results": results}
            self._bar.run("The export", lambda told: work(progress=told, **options), self._written)

    def action_close(self) -> None:
        if not self._bar.jobs:
            return super().action_close()
        self._cancel.set()
        # The worker may be busy for the main screen, so it is stopped only if the map needs it.
        if self._options()["overlay"] in ("error", "time") or "." in self.stage:
            self.session.cancel()
        return None

    @property
    def _path(self) -> Path:
        return typed_path(self._file.value)

    @property
    def _answers(self) -> dict[str, str]:
        return {question.label: question.value for question in self._asked}

    @property
    def _is_page(self) -> bool:
        return self._path.suffix.lower() == ".html"

    def _holdings(self) -> str:
        which = "It also holds" if self._is_page else "A map in html would also hold"
        return f"{which}: {', '.join(self._results)}." if self._results else ""

    def _questions(self) -> dict[str, list[str]]:
        partitioned = self.stage in PARTITION_STAGES
        return {
            "Scope": list(self._scopes),
            "Level": [AUTOMATIC, *["blocks"] * partitioned, "modules", "nodes"],
            "Overlay": [NO_OVERLAY, "precision", *["error", "time"] * partitioned],
            "Format": list(FORMATS),
            "Open": list(self._openings),
        }

    def _options(self) -> dict[str, Any]:
        answers = self._answers
        return {
            "stage": self.stage,
            "detail": None if answers["Level"] == AUTOMATIC else answers["Level"],
            "overlay": None if answers["Overlay"] == NO_OVERLAY else answers["Overlay"],
            **self._scopes[answers["Scope"]],
            **self._openings[answers["Open"]],
        }

    def _offer(self) -> str:
        options = self._options()
        stage = "" if options["stage"] == "partitioned" else options["stage"]
        told = (options.get(name) for name in ("block", "node", "expand", "detail", "overlay"))
        depth = "depth" in options and f"depth{options['depth']}"
        stage = "edit" if "since" in options else stage
        parts = (self.session.path.stem, stage, "diff" in options and "diff", depth, *told)
        stem = safe_filename("-".join(part for part in parts if part))
        return f"{stem}.{self._answers['Format']}"

    def _written(self, result: MapResult) -> None:
        message = " ".join(map(printable, (f"Wrote {result.path.absolute()}", *result.warnings)))
        self.notify(message, severity="warning" if result.warnings else "information", markup=False)
        self.dismiss(None)


def _warning(path: Path) -> str:
    try:
        if not path.is_file() or not path.stat().st_size:
            return ""
        is_map = is_of_kind(path, map_kind(path))
    except (InputError, OSError):  # enter says what is wrong with the name
        return ""
    return (
        "It replaces the file that is there." if is_map else "Another kind of file has that name."
    )


def _scopes(session: Session, stage: str, node: str | None) -> dict[str, dict[str, Any]]:
    """Each scope's name, and the arguments that give it. Nothing here waits for the worker."""
    scopes: dict[str, dict[str, Any]] = {"whole": {}}
    if node:
        scopes[f"near {fit(node, NAME_CELLS).rstrip()}"] = {"node": node}
    if not session.is_partitioned():
        return scopes | (
            {"its diff": {"diff": PREVIOUS}} if session.stopped() and stage != "exported" else {}
        )
    if stage in PARTITION_STAGES and node and (block := session.partition().block_of.get(node)):
        scopes[f"block {block.short_name}"] = {"block": block.short_name}
    if any(stage == found.name for found in session.lowering().stages[1:]):
        scopes["its diff"] = {"diff": PREVIOUS}
    if stage not in PARTITION_STAGES:
        scopes["partition"] = {"stage": "partitioned"}
    return scopes


def _openings(session: Session, node: str | None) -> dict[str, dict[str, Any]]:
    """How far modules are opened. The last choice also opens the module that ``node`` is in."""
    openings: dict[str, dict[str, Any]] = {"to fit": {}}
    openings |= {f"depth {depth}": {"depth": depth} for depth in DEPTHS}
    if node and session.is_partitioned():
        found = session.partition().snapshot.by_name.get(node)
        if found and found.origin.module:
            openings["node's module"] = {"expand": found.origin.module}
    return openings
