"""The current settings beside others."""

from collections.abc import Callable, Iterator
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal

from compiler.base.files import safe_filename
from compiler.base.text import listed, plural
from compiler.protocol.progress import Progress
from compiler.settings.file import read_settings
from compiler.settings.options import Settings
from trtviz.compare import ComparedRow, SettingsComparison, Side, compare_settings, loaded_like
from trtviz.session.session import Session
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, fit
from trtviz.tui.model.placement import REASONS
from trtviz.tui.screens.study import Study

LABEL_CELLS = 22


class CompareScreen(Study):
    DEFAULT_CSS = """
    CompareScreen > #frame > Document { height: 3; margin-top: 1; }
    CompareScreen > #frame { max-height: 38; }
    CompareScreen Horizontal { height: 1fr; }
    CompareScreen Horizontal > Document { width: 1fr; height: 100%; border-top: solid $faint; }
    CompareScreen Horizontal > Document:focus { border-top: solid $key; }
    """
    BINDINGS = [
        Binding("1", "choose(0)", "Keep the current settings"),
        Binding("2", "choose(1)", "Use the other settings"),
        Binding("o", "open", "Compare with a settings file"),
        Binding("c", "close", "Close", show=False),
    ]
    HINTS = (("1", "keep current"), ("2", "use other"), ("o", "open TOML"), ("tab", "other side"))

    def __init__(self, session: Session, other: Settings) -> None:
        super().__init__("Compare", session)
        self.other = other
        self.figures, self.verdict, self.sides = _Figures(), Document(), (Document(), Document())
        self.verdict.can_focus = False
        self._awaited = other
        self.found: SettingsComparison | None = None

    def body(self) -> ComposeResult:
        yield from (self.figures, self.verdict, Horizontal(*self.sides), self.bar)

    def on_mount(self) -> None:
        self._compare(lambda: self.other)

    def needs_worker(self) -> bool:
        return not self.session.is_partitioned(self._awaited)

    def action_choose(self, side: int) -> None:
        self.dismiss((self.session.settings, self.other)[side])

    def action_open(self) -> None:
        def read(path: Path) -> Settings:
            return loaded_like(read_settings(path, imports=own.imports, trust=own.trust), own)

        own, offer = self.session.settings, f"{safe_filename(self.session.path.stem)}.toml"
        self.ask_for_file("Compare with", offer, lambda path: self._compare(lambda: read(path)))

    def _compare(self, get_other: Callable[[], Settings]) -> None:
        def work(progress: Progress) -> SettingsComparison:
            self._awaited = get_other()
            return compare_settings(self.session, self.session.settings, self._awaited, progress)

        self.bar.run("Comparing", work, self._show)

    def _show(self, found: SettingsComparison) -> None:
        self.found, self.other = found, found.second.partition.settings
        found = found._replace(names=("current", "other"))
        first, second = found.titles
        self.figures.show(("", f"1 {first}", f"2 {second}"), found.setting_rows, found.figure_rows)
        self.verdict.show([[Styled(f"{found.changes}. ", "bold"), Styled(found.rebuilding)]])
        self.sides[0].show(_moves(found.first, first, second))
        self.sides[1].show(_moves(found.second, second, first))
        self.sides[not found.first.only_here].focus()
        if found.by_exported_names:
            self.bar.say("The sides lower differently, so nodes go by their exported names.")
        elif not found.setting_rows:
            self.bar.say("The two sides have the same settings. o opens a settings file.")


class _Figures(LineView):
    DEFAULT_CSS = "_Figures { height: 1; max-height: 50%; }"
    rows: list[tuple[ComparedRow, str]] = []

    def show(
        self, heading: ComparedRow, settings: list[ComparedRow], figures: list[ComparedRow]
    ) -> None:
        self.rows = [(heading, "bold key"), *((row, "warn") for row in settings)]
        self.rows += [(row, "muted" if row[1] == row[2] else "bold") for row in figures]
        self.styles.height = len(self.rows)
        self.refresh()

    @property
    def count(self) -> int:
        return len(self.rows)

    def line(self, index: int, width: int) -> Line:
        (label, *values), role = self.rows[index]
        cells = min((width - LABEL_CELLS) // 2, 52)
        sides = (Styled(fit(value, cells - 1) + " ", role) for value in values)
        return [Styled(fit(label, LABEL_CELLS), "muted"), *sides]


def _moves(side: Side, title: str, other: str) -> Iterator[Line]:
    count = sum(len(move.nodes) for move in side.only_here)
    yield [Styled(f"Only {title} takes: {plural(count, 'node')}", "bold" if count else "muted")]
    for move in side.only_here:
        look = REASONS[move.reason.code]
        yield [Styled(f"{look.glyph} {move.title}", f"bold {look.role}")]
        yield [Styled("  "), Styled(f"In {other}: ", "muted"), Styled(move.reason.message)]
        yield [Styled("  "), Styled(f"{listed(move.nodes, 2)}  {listed(move.sources, 2)}", "muted")]
