"""The error view: each node's error and range of values along the graph."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.graph.snapshot import Snapshot
from compiler.protocol.bisecting import NodeError, NodeErrors, error_text
from trtviz.bisection import node_errors
from trtviz.session.session import Session
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, fit
from trtviz.tui.kit.table import Table
from trtviz.tui.panes.graph_view import HEAT
from trtviz.tui.screens.bisect.panes import in_cells, value_lines

DECADES = 6
"""The chart runs from an error of 1e-6 of the values' size to one as large as they are."""
FIGURE_CELLS = 11


class ErrorsScreen(Dialog[str]):
    """Gives the node to show on the graph."""

    DEFAULT_CSS = """
    ErrorsScreen Document { height: 40%; max-height: 11; border-top: solid $faint; }
    """
    AUTO_FOCUS = "Table"
    BINDINGS = [Binding("n", "jump(1)", "Next jump"), Binding("N", "jump(-1)", "Previous jump")]
    HINTS = (("n N", "next node that goes wrong"), ("enter", "show on the graph"))

    def __init__(self, session: Session, first: str = "") -> None:
        super().__init__("Errors")
        self.session, self._first = session, first
        self.errors: list[NodeError] = []
        self.graph = Snapshot("", ())
        self.chart, self.table = _Chart(), Table(self._line, _heading)
        self.details, self.bar = Document(), JobBar()

    def body(self) -> ComposeResult:
        yield from (self.chart, *self.table.with_heading(), self.details, self.bar)

    def on_mount(self) -> None:
        self.bar.run("Measuring", partial(node_errors, self.session, None), self._measured)

    def on_unmount(self) -> None:
        if self.bar.jobs:
            self.session.cancel()

    def action_jump(self, direction: int) -> None:
        jumps = [index for index, error in enumerate(self.errors) if not error.own_passed]
        ahead = [
            index for index in jumps[::direction] if (index - self.table.cursor) * direction > 0
        ]
        if jumps:
            self.table.move_to((ahead or jumps[::direction])[0])
        elif self.errors:
            self.bar.say("No node's own error is out of tolerance.", keep=False)

    def on_table_moved(self) -> None:
        if self.errors:
            self.chart.selected = self.errors[self.table.cursor].name
            self.chart.refresh()
            self.details.show(self._details(self.errors[self.table.cursor]))

    def on_table_chosen(self) -> None:
        self.dismiss(self.errors[self.table.cursor].name if self.errors else None)

    def _measured(self, measured: NodeErrors) -> None:
        self.errors, self.chart.errors = list(measured.nodes.values()), measured.nodes
        self.graph = self.session.sizes().graph(self.session.lowering().lowered)
        how = "emulated" if measured.runner == "emulator" else "on the GPU"
        self.retitle(f"Errors against eager PyTorch, as shares of the values' size ({how})")
        wrong = (error.name for error in self.errors if not error.own_passed)
        first, names = self._first or next(wrong, ""), list(measured.nodes)
        self.table.cursor = names.index(first) if first in names else 0
        self.table.fill(len(self.errors))

    def _line(self, index: int, width: int) -> Line:
        error = self.errors[index]
        role = _role(error)
        figures = "".join(error_text(e).rjust(FIGURE_CELLS) for e in (error.error, error.own_error))
        name = Styled(fit(error.name, _name_cells(width)), "" if error.own_passed else role)
        bar = Styled(HEAT[_height(error.error, len(HEAT) - 1)], role)
        verdict = Styled(f" {'✗' if not error.own_passed else ' '} ", role)
        return [name, bar, Styled(figures, role), verdict, Styled(str(error.actual), "muted")]

    def _details(self, error: NodeError) -> Iterator[Line]:
        node = self.graph[error.name]
        about = Styled(f"  {node.op}  {node.value}  ", "muted")
        yield [Styled(node.name, "bold"), about, Styled(error.remark, _role(error))]
        if frame := node.origin.source:
            yield [Styled(f"{frame.short}  ", "key"), Styled(frame.code)]
        yield from value_lines(error)


class _Chart(LineView):
    """The error from the first node to the last, on a logarithmic scale."""

    DEFAULT_CSS = "_Chart { height: 3; }"
    ROWS = 2
    errors: dict[str, NodeError] = {}
    selected = ""

    @property
    def count(self) -> int:
        return self.ROWS + 1

    def line(self, index: int, width: int) -> Line:
        label = Styled(("   1 ", f"1e-{DECADES} ", "     ")[index], "muted")
        cells = in_cells(list(self.errors), width - len(label.text))
        return [label, *(self._cell(names, index) for names in cells)] if self.errors else []

    def _cell(self, names: Sequence[str], row: int) -> Styled:
        if row == self.ROWS:
            return Styled("▲" if self.selected in names else " ", "key")
        worst = max((self.errors[n] for n in names), key=lambda e: (not e.own_passed, e.error))
        below = (self.ROWS - 1 - row) * len(HEAT)
        height = _height(worst.error, self.ROWS * len(HEAT) - 1) - below
        return Styled(HEAT[min(height, len(HEAT) - 1)] if height >= 0 else " ", _role(worst))


def _height(error: float, most: int) -> int:
    share = 1 + math.log10(error) / DECADES if error > 0 else 0
    return round(min(max(share, 0), 1) * most)


def _role(error: NodeError) -> str:
    if not error.own_passed:
        return "bold bad"
    return "muted" if error.passed else "warn"


def _name_cells(width: int) -> int:
    return min(width // 5, 30)


def _heading(width: int) -> str:
    figures = "error".rjust(FIGURE_CELLS) + "own error".rjust(FIGURE_CELLS)
    return f"{'node':<{_name_cells(width) + 1}}{figures}   values"
