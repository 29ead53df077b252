"""One node's whole way: from its source line, through each pass, to its TensorRT layers."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from textual.app import ComposeResult

from compiler.graph.diff import node_line
from compiler.graph.lowered import Stage
from compiler.graph.origin import Frame
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.trace import relatives, trace
from compiler.partition.result import Block
from compiler.protocol.progress import Progress
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.kit.reader import Reader
from trtviz.tui.model.pages import sizes_of
from trtviz.tui.model.placement import look_of
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.inspection import heading

AROUND = 4
MAX_SOURCE_BYTES = 5_000_000
MAX_NODES = 40


class TraceScreen(Reader):
    DEFAULT_CSS = "TraceScreen KeyBar { margin-top: 0; }"

    def __init__(self, workspace: Workspace, node: Node) -> None:
        partition = workspace.partition
        self.workspace, self.bar = workspace, JobBar()
        self.lowered = relatives(node, partition.snapshot.ops) if partition else []
        self.lines = [*_source(node), *_passes(workspace, node), *self._placement()]
        super().__init__(f"{node.name}, from source to layers", self.lines)

    def body(self) -> ComposeResult:
        yield from (self.document, self.bar)

    def on_mount(self) -> None:
        if self._engines() and self.workspace.is_settled:
            self.bar.run("Converting", self._networks, self._add_layers)

    def _engines(self) -> list[Block]:
        block_of = self.workspace.partition.block_of if self.workspace.partition else {}
        blocks = {block_of[node.name].name: block_of[node.name] for node in self.lowered}
        return [block for block in blocks.values() if block.kind == "tensorrt"]

    def _networks(self, progress: Progress) -> list[Snapshot]:
        return [self.workspace.session.network(block, progress) for block in self._engines()]

    def _add_layers(self, networks: list[Snapshot]) -> None:
        names, top = {node.name for node in self.lowered}, self.document.top
        layers = [layer for network in networks for layer in network.nodes if layer.note in names]
        found = _nodes([layer._replace(note="") for layer in layers]) or [
            [Styled("  None: its value passes through as it is.", "muted")]
        ]
        self.document.show([*self.lines, *heading("TensorRT layers"), *found])
        self.document.scroll_lines(top)

    def _placement(self) -> Iterator[Line]:
        partition = self.workspace.partition
        if partition and self.lowered:
            yield from heading("partitioned")
            for node in self.lowered[:MAX_NODES]:
                look, reason = look_of(node, partition), partition.reasons.get(node.name)
                place = f"PyTorch. {reason.message} {reason.remedy}" if reason else look.word
                yield [Styled(f"  {look.glyph}  ", look.role), Styled(f"{node.name}: {place}")]


def _source(node: Node) -> Iterator[Line]:
    if (frame := node.origin.source) is None:
        yield [Styled("The file holds no source line for this node.", "muted")]
        return
    yield [Styled(_relative(frame), "bold"), Styled(f" in {frame.function}", "muted")]
    for number, text in _code_around(frame):
        mark, role = ("▸", "bold") if number == frame.line else (" ", "muted")
        yield [
            Styled(f"{mark} {number:>5}  ", "key" if mark.strip() else "faint"),
            Styled(text, role),
        ]


def _relative(frame: Frame) -> str:
    try:
        return str(frame).removeprefix(f"{Path.cwd()}/")
    except OSError:  # the current folder was removed
        return str(frame)


def _code_around(frame: Frame) -> list[tuple[int, str]]:
    """From the file, but only if it still has the very line that the archive holds."""
    try:
        path = Path(frame.file)
        readable = path.is_file() and 0 < path.stat().st_size < MAX_SOURCE_BYTES
        lines = path.read_text(errors="replace").expandtabs(4).split("\n") if readable else []
    except (OSError, ValueError):
        lines = []
    if not (
        frame.code and 0 < frame.line <= len(lines) and lines[frame.line - 1].strip() == frame.code
    ):
        return [(frame.line, frame.code)]
    first = max(frame.line - AROUND, 1)
    shown = textwrap.dedent("\n".join(lines[first - 1 : frame.line + AROUND]))
    return list(enumerate(shown.split("\n"), first))


def _passes(workspace: Workspace, node: Node) -> Iterator[Line]:
    session, sizes = workspace.session, sizes_of(workspace.session)
    lowering = workspace.lowering or session.stopped()
    stages = lowering.stages if lowering else [Stage("exported", session.exported.snapshot)]
    for step in trace(node, stages):
        yield from heading(step.stage)
        if step.nodes is not None:
            yield from _nodes(list(map(sizes.node, step.nodes))) or [
                [Styled("  Removed.", "muted")]
            ]
        for name, why in step.left_alone.items():
            yield [Styled("  "), Styled(f"Left {name} alone: ", "warn"), Styled(why)]


def _nodes(nodes: Sequence[Node]) -> list[Line]:
    return [
        [
            Styled("  "),
            Styled(node_line(node)),
            Styled(f"  {node.note}" if node.note else "", "muted"),
        ]
        for node in nodes[:MAX_NODES]
    ]
