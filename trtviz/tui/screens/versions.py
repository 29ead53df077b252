"""The model beside the version before it."""

import threading
from collections.abc import Iterator
from dataclasses import replace

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.errors import InputError
from compiler.base.text import listed
from compiler.graph.snapshot import Snapshot
from compiler.protocol.progress import Progress, Step
from trtviz.compare import wording
from trtviz.compare.models import NOT_YET, VIEW_ONLY, ModelComparison, Unknown, measured
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.model.diff_rows import diff_rows
from trtviz.tui.model.kept_file import KeptFile
from trtviz.tui.model.listing import Edit, Listing
from trtviz.tui.panes.graph_view import GraphView


class VersionsScreen(Dialog[str]):
    """Gives the name of the exported node that the user chose."""

    DEFAULT_CSS = """
    VersionsScreen > #frame { max-width: 150; max-height: 52; }
    VersionsScreen #frame #findings { height: auto; max-height: 50%; }
    VersionsScreen #frame GraphView { border-top: solid $faint; border-bottom: solid $faint; }
    VersionsScreen #frame #source { height: 1; }
    """
    AUTO_FOCUS = "GraphView"
    BINDINGS = [
        Binding("D", "side_by_side", "Side by side"),
        Binding("c,V", "close", "Close", show=False),
    ]
    HINTS = (("j k", "move"), ("enter", "go to the node"), ("D", "side by side"))

    def __init__(self, session: Session, found: ModelComparison, earlier_file: KeptFile) -> None:
        super().__init__("Compare with the version before")
        self.session, self.found, self._earlier_file = session, found, earlier_file
        self.findings, self.source = Document(id="findings"), Document(id="source")
        self.graph, self.bar = GraphView(), JobBar()
        self.source.can_focus = self._side_by_side = False
        self._closed_early = threading.Event()

    def body(self) -> ComposeResult:
        yield from (self.findings, self.graph, self.source, self.bar)

    def on_mount(self) -> None:
        self._list()
        if self.found.new.partition is VIEW_ONLY:
            self._show(replace(self.found, rebuild=VIEW_ONLY, outputs=VIEW_ONLY))
            return
        self._show(self.found)
        if isinstance(self.found.rebuild, Unknown) or isinstance(self.found.outputs, Unknown):
            self.bar.run("Comparing the engines and the outputs", self._measure, self._show)

    def on_unmount(self) -> None:
        self._closed_early.set()

    def action_side_by_side(self) -> None:
        self._side_by_side = not self._side_by_side
        self._list()

    @on(GraphView.Moved)
    def _moved(self) -> None:
        node = self.graph.node if isinstance(self.graph.row, Edit) else None
        frame = node.origin.source if node else None
        place = Styled(f"{wording.whereabouts(node)}  " if node else "", "muted")
        self.source.show([[place, Styled(frame.code if frame else "")]])

    @on(GraphView.Chosen)
    def _chosen(self) -> None:
        if (node := self.graph.node) and node.name in self.found.edit.new:
            self.dismiss(node.name)
        elif node:
            self.bar.say("Only the version before has this node.", keep=False)

    def _measure(self, progress: Progress) -> ModelComparison:
        """It stops at a step of its own, since the worker may have the main screen's jobs too."""

        def follow(step: Step) -> None:
            if self._closed_early.is_set():
                raise Cancelled("Cancelled.")
            progress(step)

        found, in_process = self.found, self.session.in_process
        try:
            with (
                self._earlier_file.named() as path,
                Session(path, found.old.settings, in_process=in_process) as earlier,
            ):
                return measured(found, earlier, self.session, follow)
        except InputError as error:
            return replace(found, rebuild=Unknown(str(error)), outputs=Unknown(str(error)))

    def _list(self) -> None:
        changes, at = self.found.changes, self.graph.node
        rows = diff_rows(changes, self._side_by_side, with_weights=False)
        snapshot = Snapshot("edit", tuple(change.node for change in changes))
        first = next((change.node for change in changes if change.status != "same"), None)
        node = at or first
        listing = Listing(snapshot, rows, "The two graphs are the same.")
        self.graph.show(listing, None, node.name if node else "")

    def _show(self, found: ModelComparison) -> None:
        self.found = found
        self.findings.show(_findings(found))


def _findings(found: ModelComparison) -> Iterator[Line]:
    headline, *rest = wording.summary(found)
    yield [Styled(headline, "bold")]
    differing = list(wording.differing_outputs(found))
    for text in (text for text in rest if not text.endswith(NOT_YET.why)):
        yield [Styled(text, "bold bad" if differing and text == wording.agreement(found) else "")]
    yield from ([Styled(f"  {text}", "bad")] for text in differing)
    yield from ([Styled(f"! {text}", "warn")] for text in wording.warnings(found))
    for change in found.blockers[1]:
        yield [Styled(f"◆ {change.subject}: ", "bold torch"), Styled(change.reason.message)]
    if weights := [wording.weight_words(*pair) for pair in found.edit.weights]:
        yield [Styled("Changed weights: ", "muted"), Styled(listed(weights))]
