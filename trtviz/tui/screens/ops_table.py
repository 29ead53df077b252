"""Each op with its counts and reasons. A key excludes it."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.text import percent, plural
from compiler.partition.op_counts import OpCount, op_counts
from compiler.settings.options import Settings
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.lines import Line, Styled, fit, joined
from trtviz.tui.kit.table import Table
from trtviz.tui.model.exclusions import toggle_op
from trtviz.tui.model.placement import REASONS
from trtviz.tui.model.workspace import Workspace


class OpsScreen(Dialog[str]):
    """Gives the op to filter the graph by."""

    BINDINGS = [Binding("x,space", "exclude", "Exclude"), Binding("o", "close", "Close")]
    HINTS = (("x", "exclude or include"), ("enter", "show its nodes"))

    def __init__(self, workspace: Workspace, change: Callable[[Settings], None]) -> None:
        super().__init__("Ops")
        self.workspace, self.change = workspace, change
        self.counts: list[OpCount] = []
        self.table = Table(self._line, _heading)

    def body(self) -> ComposeResult:
        yield from self.table.with_heading()

    def on_mount(self) -> None:
        self.recount()

    def recount(self) -> None:
        """Rows keep their order, so that the one under the cursor stays there."""
        if (partition := self.workspace.partition) is None:
            return
        order = {count.op: index for index, count in enumerate(self.counts)}
        self.counts = sorted(op_counts(partition), key=lambda c: order.get(c.op, len(order)))
        self.table.fill(len(self.counts))
        nodes, _, placed, engines = partition.summary
        self.retitle(f"Ops · {plural(engines, 'engine')} · {percent(placed, nodes)} of nodes")

    def action_exclude(self) -> None:
        if self.counts and (partition := self.workspace.partition):
            op = self.counts[self.table.cursor].op
            node = next(node for node in partition.snapshot.ops if node.op == op)
            self.change(toggle_op(self.workspace.settings, node))

    def on_table_chosen(self) -> None:
        self.dismiss(self.counts[self.table.cursor].op if self.counts else None)

    def _line(self, index: int, width: int) -> Line:
        count = self.counts[index]
        role = "torch" if count.supported < count.nodes else ""
        reasons = (
            [Styled(f"{number:,} {REASONS[code].word}", REASONS[code].role)]
            for code, number in count.reasons.most_common()
        )
        figures = f"{count.nodes:>7,}{count.in_tensorrt:>10,}  "
        return [Styled(fit(count.op, _op_cells(width)), role), Styled(figures), *joined(reasons)]


def _op_cells(width: int) -> int:
    return min(width * 2 // 5, 48)


def _heading(width: int) -> str:
    return f"{'op':<{_op_cells(width)}}{'nodes':>7}{'TensorRT':>10}  in PyTorch"
