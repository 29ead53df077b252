"""Every block: what it costs, what crosses its edge, and how its build went."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.text import plural, scaled
from compiler.graph.size_names import brief
from compiler.partition.result import Block
from compiler.protocol.results import EngineResult, Port
from trtviz.tui.kit.dialog import Dialog
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.kit.table import Table
from trtviz.tui.model.pages import sizes_of
from trtviz.tui.model.placement import ENGINE_STATES
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.inspection import heading

HEADING = "block       nodes    FLOPs   weights  state           size   build"
UNBUILT = {
    "unbuilt": "Not built yet. b builds it.",
    "stale": "It has changed since the last build. b builds only what has changed.",
}


class EnginesScreen(Dialog[str]):
    """Gives the block to open."""

    DEFAULT_CSS = """
    EnginesScreen > #frame { max-width: 100; max-height: 32; }
    EnginesScreen #frame Table { height: 2fr; }
    EnginesScreen #frame Document { height: 3fr; border-top: solid $faint; }
    """
    BINDINGS = [
        Binding("J", "details(3)", "Scroll down"),
        Binding("K", "details(-3)", "Scroll up"),
        Binding("b", "pass_on('b')", "Build"),
        Binding("B", "pass_on('B')", "Bisect"),
        Binding("y", "copy", "Copy"),
        Binding("E", "close", "Close"),
    ]
    HINTS = (
        ("enter", "open"),
        ("J K", "scroll details"),
        ("b", "build"),
        ("B", "bisect"),
        ("y", "copy"),
    )

    def __init__(self, workspace: Workspace, selected: Block | None) -> None:
        partition, cost_model = workspace.partition, workspace.cost_model
        assert partition is not None and cost_model is not None
        blocks = plural(len(partition.blocks), "block")
        super().__init__(f"{plural(len(partition.engines), 'engine')} in {blocks}")
        self.workspace, self.partition, self.cost_model = workspace, partition, cost_model
        self.table, self.details = Table(self._line, lambda width: HEADING), Document()
        self.details.can_focus = False
        self.table.styles.max_height = max(len(partition.blocks), 1)
        failed = (b for b in partition.engines if workspace.engine_state(b.name) == "failed")
        first = next(failed, selected)
        self.table.cursor = partition.blocks.index(first) if first else 0

    def body(self) -> ComposeResult:
        yield from (*self.table.with_heading(), self.details)

    def on_mount(self) -> None:
        self.table.fill(len(self.partition.blocks))

    def on_table_moved(self) -> None:
        if self.partition.blocks:
            self.details.show(self._details(self.partition.blocks[self.table.cursor]))

    def on_table_chosen(self) -> None:
        self.dismiss(
            self.partition.blocks[self.table.cursor].name if self.partition.blocks else None
        )

    def action_details(self, lines: int) -> None:
        self.details.scroll_lines(lines)

    def action_copy(self) -> None:
        self.copy(self.details.text)

    def _line(self, index: int, width: int) -> Line:
        block = self.partition.blocks[index]
        cost, result = (
            self.cost_model.block(self.partition, block),
            self.workspace.engine(block.name),
        )
        state = ENGINE_STATES[self.workspace.engine_state(block.name)]
        is_engine = block.kind == "tensorrt"
        line = [
            Styled(f"{'●' if is_engine else '◆'} {block.short_name:<9}", block.kind),
            Styled(f"{cost.nodes:>6,}{scaled(cost.flops, '').strip():>9}"),
            Styled(f"{scaled(cost.weight_bytes, 'B'):>10}  "),
            Styled(f"{state.glyph} {state.word:<9}", state.role)
            if is_engine
            else Styled("  PyTorch", "muted"),
        ]
        if result and not result.fault:
            time = "cached" if result.cached else f"{result.seconds:.1f} s"
            line.append(Styled(f"{scaled(result.bytes, 'B'):>9}{time:>8}"))
        return line

    def _details(self, block: Block) -> Iterator[Line]:
        result, boundary = self.workspace.engine(block.name), self.partition.boundary(block)
        cost = self.cost_model.block(self.partition, block)
        sizes = sizes_of(self.workspace.session)
        yield self._status(block, result)
        inputs = result.inputs if result and result.inputs else self._ports(boundary.inputs)
        outputs = result.outputs if result and result.outputs else self._ports(boundary.outputs)
        for title, ports, size in (
            ("Inputs", inputs, cost.bytes_in),
            ("Outputs", outputs, cost.bytes_out),
        ):
            yield from heading(f"{title}, {scaled(size, 'B')}")
            for port in ports:
                value = sizes.value(self.partition.snapshot[port.node].value)
                about = f"{brief(value)}  {port.profile}"
                yield [Styled("  "), Styled(f"{port.node} "), Styled(about, "muted")]
        if result:
            yield from heading("Log")
            yield from (
                [Styled("  "), Styled(text, "muted")]
                for text in result.log or ["The builder said nothing."]
            )

    def _status(self, block: Block, result: EngineResult | None) -> Line:
        if block.kind == "torch":
            return [Styled("It runs in PyTorch. Enter shows its nodes, each with its reason.")]
        if result is None:
            return [Styled(UNBUILT[self.workspace.engine_state(block.name)])]
        if result.fault:
            return [Styled(f"{result.message} ", "bad"), Styled("B finds the node at fault.")]
        how = "taken from the cache" if result.cached else f"built in {result.seconds:.1f} s"
        return [Styled(f"{scaled(result.bytes, 'B')}, {how}.")]

    def _ports(self, names: Sequence[str]) -> list[Port]:
        return [Port(name, str(self.partition.snapshot[name].value)) for name in names]
