"""The three panes, and moving about in them: between stages, along edges, and into bodies."""

from functools import partial
from typing import NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container

from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.result import Block, without_prefix
from compiler.partition.stages import EXPORTED, PARTITIONED, SPLIT, is_layers
from trtviz.tui.kit.dialog import set_title
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar, failure_text
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.model.listing import Edit, Fold, Gap
from trtviz.tui.model.node_matching import counterpart
from trtviz.tui.model.pages import Page, Pages
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.graph_pane import GraphPane
from trtviz.tui.panes.graph_view import NUMBERED, GraphView
from trtviz.tui.panes.inspection import edit_lines, fold_lines, node_lines
from trtviz.tui.panes.stage_list import StageList

FETCHING = "Converting"
UNCHANGED = {
    EXPORTED: "This is the first stage, so there is none to compare it with.",
    PARTITIONED: "Partitioning places the nodes, and changes none.",
}


class Entered(NamedTuple):
    """A node whose body is open."""

    node: Node
    body: int


class Browser(Container):
    BINDINGS = [
        Binding("left_square_bracket", "step(-1)", "Previous stage"),
        Binding("right_square_bracket", "step(1)", "Next stage"),
        Binding("left_curly_bracket", "step(-1, True)", "Previous stage that changed something"),
        Binding("right_curly_bracket", "step(1, True)", "Next stage that changed something"),
        Binding("d", "diff", "Diff against the stage before"),
        Binding("D", "side_by_side", "Diff side by side"),
        Binding("h,left", "walk(0)", "Go to the input"),
        Binding("l,right", "walk(1)", "Go to the user"),
        *(Binding(str(n), f"neighbour({n})") for n in range(1, NUMBERED + 1)),
        Binding("backspace", "back", "Go back"),
        Binding("J", "scroll_inspector(3)", "Scroll the inspector down"),
        Binding("K", "scroll_inspector(-3)", "Scroll the inspector up"),
        Binding("i", "enlarge", "Enlarge the inspector"),
    ]

    def __init__(self, workspace: Workspace, bar: JobBar) -> None:
        super().__init__()
        self.workspace, self.bar = workspace, bar
        self.pane, self.stages = GraphPane(workspace, bar), StageList()
        self.inspector = Document(id="inspector")
        self.inspector.can_focus = False
        self.pages, self.stage = Pages(workspace), EXPORTED
        self.is_diffing = self._has_stepped = False
        self._entered: list[Entered] = []
        self._trail: list[tuple[str, Node]] = []

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.stages, self.inspector)

    def on_mount(self) -> None:
        self._display()

    @property
    def subject(self) -> Node | None:
        """The selected node; in a body, the node of the model that holds it."""
        return self._entered[0].node if self._entered else self.pane.node

    @property
    def lowered_subject(self) -> Node | None:
        node, partition = self.subject, self.workspace.partition
        return counterpart(node, partition.snapshot) if node and partition else None

    @property
    def subject_block(self) -> Block | None:
        node, partition = self.lowered_subject, self.pages.partition
        return partition.block_of.get(node.name) if node and partition else None

    def repartition(self) -> None:
        """Keep the user's place as far as the new partition allows."""
        was_block = self.stage not in (*self.pages.passes, PARTITIONED, SPLIT)
        has_moved = self._has_stepped or self.pane.view.cursor or self.pane.box.purpose
        is_first = self.pages.partition is None
        self.pages = Pages(self.workspace)
        if self.pages.partition is None:
            failure = self.pages.failure
            self.open(failure.name if failure else EXPORTED)
            if failure and failure.node:
                self.pane.reveal(failure.node)
            self._has_stepped = False
        elif was_block:
            self.open(self._stage_of_subject())
        elif (is_first and not has_moved) or self.stage not in self.pages.names:
            self.open(PARTITIONED)
        elif is_first:
            self._display()
            self.bar.say("Lowering has ended. n goes to the partition, and ] to the next stage.")
        else:
            self._display()

    def open(self, stage: str) -> None:
        if self._entered:
            self._leave(0)
        self.stage, self._has_stepped = stage, True
        self._display()

    def go_to(self, name: str, stage: str | None = None) -> None:
        """Select a node, in a way that ``action_back`` can undo."""
        self.remember()
        if stage and (stage != self.stage or self._entered):
            self.open(stage)
        if name in self.pane.page.snapshot:
            self.pane.reveal(name)
            if self.is_diffing and self.pane.changes is None:
                self.action_diff()

    def remember(self) -> None:
        if not self._entered and (node := self.pane.node):
            self._trail.append((self.stage, node))

    def next_fallback(self, direction: int) -> None:
        partition, arrives = self.pages.partition, self.stage != PARTITIONED
        assert partition is not None
        if arrives or self._entered:
            self.open(PARTITIONED)
        names = [
            name for block in partition.blocks if block.kind == "torch" for name in block.nodes
        ]
        nodes = [partition.snapshot[name] for name in names]
        start = self.pane.node if arrives and direction > 0 else None
        if found := self.pane.next_of(nodes, direction, start):
            self.go_to(found.name)
            self.bar.say(f"Fallback {names.index(found.name) + 1:,} of {len(names):,}.", keep=False)
        else:
            self.bar.say("Nothing falls back: every node is in TensorRT.", "good")

    def enter_body(self, index: int) -> None:
        if node := self.pane.node:
            self._entered.append(Entered(node, index))
            self._display()
            self.bar.say("Inside a body. [ and ] step through this node's bodies; esc leaves.")

    def leave_body(self) -> bool:
        if was_inside := bool(self._entered):
            self._leave(len(self._entered) - 1)
        return was_inside

    def inspect(self) -> None:
        row, node = self.pane.view.row, self.pane.node
        title, lines = "", self._stage_note()
        if isinstance(row, Fold):
            title, lines = row.group.title, [*lines, *fold_lines(self.workspace, row)]
        elif node:
            title = node.name
            lines += edit_lines(row) if isinstance(row, Edit) else ()
            lines += node_lines(self.workspace, self.pane.view.listing, node, bool(self._entered))
        set_title(self.inspector, title or "Inspector")
        self.inspector.show(lines or [[Styled("No node is selected.", "muted")]])

    def action_step(self, direction: int, only_changed: bool = False) -> None:
        if self._entered:
            node, body = self._entered.pop()
            self._entered.append(Entered(node, (body + direction) % len(node.bodies)))
            self._display()
        elif stage := self._neighbour_stage(direction, only_changed):
            self.open(stage)
        elif not (self.pages.partition or self.pages.failure) and direction > 0:
            self.call_later(self.run_action, "screen.stage('')")
        else:
            self.bar.say(f"This is the {'last' if direction > 0 else 'first'} stage.", keep=False)

    def action_diff(self) -> None:
        self.is_diffing = not self.is_diffing
        self._display()

    def action_side_by_side(self) -> None:
        self.pane.side_by_side = not (self.is_diffing and self.pane.side_by_side)
        self.is_diffing = True
        self._display()

    def action_walk(self, side: int) -> None:
        names = self._neighbours()[side]
        if names:
            self.go_to(names[0])
        else:
            self.bar.say(f"This node has no {'user' if side else 'input'}.", keep=False)

    def action_neighbour(self, number: int) -> None:
        inputs, users = self._neighbours()
        for name in [*inputs, *users][number - 1 : number]:
            self.go_to(name)

    def action_back(self) -> None:
        if self.leave_body():
            return
        if not self._trail:
            self.bar.say("There is nowhere to go back to.", keep=False)
            return
        stage, node = self._trail.pop()
        if stage != self.stage and stage in self.pages.names:
            self.open(stage)
        if node.name in self.pane.page.snapshot:
            self.pane.reveal(node.name)

    def action_scroll_inspector(self, lines: int) -> None:
        self.inspector.scroll_lines(lines)

    def action_enlarge(self) -> None:
        self.toggle_class("-inspecting")

    @on(GraphView.Moved)
    def _moved(self) -> None:
        self.inspect()

    @on(GraphView.Chosen)
    def _chosen(self) -> None:
        """Go one level down: into a fold, a body, a block, or a block's layers."""
        row, node = self.pane.view.row, self.pane.node
        if isinstance(row, Fold):
            self.pane.action_toggle_fold()
        elif node and isinstance(row, Gap):
            self.go_to(node.name)
        elif node and node.bodies:
            self.enter_body(0)
        elif node and self.pages.partition and (stage := self._stage_below(node)):
            self.remember()
            self.open(stage)

    def _stage_below(self, node: Node) -> str | None:
        if self.workspace.block(self.stage):
            following = self._neighbour_stage(1, False)
            return following if following and is_layers(following) else None
        return (
            node.name if node.op in ("block.tensorrt", "block.torch") else self._stage_of_subject()
        )

    def _stage_of_subject(self) -> str:
        if (block := self.subject_block) is None:
            return PARTITIONED
        layers = f"{block.name}.{self.stage.partition('.')[2]}"
        return layers if layers in self.pages.names else block.name

    def _neighbour_stage(self, direction: int, only_changed: bool) -> str | None:
        names, passes = self.pages.names, self.pages.passes
        at = names.index(self.stage)
        ahead = names[at + 1 :] if direction > 0 else reversed(names[:at])
        return next(
            (n for n in ahead if not only_changed or n not in passes or passes[n].changed), None
        )

    def _neighbours(self) -> tuple[list[str], list[str]]:
        node = self.pane.node
        return self.pane.view.listing.neighbours(node) if node else ([], [])

    def _leave(self, depth: int) -> None:
        holder = self._entered[depth].node
        del self._entered[depth:]
        self._display()
        if holder.name in self.pane.page.snapshot:
            self.pane.reveal(holder.name)

    def _stage_note(self) -> list[Line]:
        stage = self.pages.passes.get(self.stage)
        if stage is None or not stage.note:
            return []
        role = "bad" if stage.valid is False else "muted"
        return [[Styled(f"{stage.name}: {stage.note}", role)], []]

    def _display(self) -> None:
        self.stages.show(self.pages, self.stage)
        title, changes = without_prefix(self.stage), None
        if self._entered:
            body = self._entered[-1].node.bodies[self._entered[-1].body]
            title = " › ".join(
                [title, *(entered.node.name for entered in self._entered), body.name]
            )
            page = Page.of(body.name, body)
        else:
            page = self._page(self.stage)
            if self.is_diffing:
                previous = self.pages.previous(self.stage)
                self.pane.why_unchanged = UNCHANGED.get(self.stage, "This stage changed no node.")
                title = f"diff: {without_prefix(previous)} → {title}"
                has_both = page.nodes and self._page(previous).nodes
                changes = self.pages.changes(self.stage) if has_both else None
        set_title(self.pane, title)
        self.pane.show(page, changes)

    def _page(self, stage: str) -> Page:
        if page := self.pages.get(stage):
            return page
        if self.workspace.is_settled and not self.bar.is_doing(FETCHING):
            done, failed = (
                partial(f, self.pages, stage) for f in (self._fetched, self._not_fetched)
            )
            self.bar.run(FETCHING, partial(self.workspace.session.snapshot, stage), done, failed)
        return Page.empty(stage, "The worker is making these layers. [ and ] step on meanwhile.")

    def _fetched(self, pages: Pages, stage: str, snapshot: Snapshot) -> None:
        if self.workspace.is_settled:
            pages.add(Page.of(stage, pages.sizes.graph(snapshot)))
        self._display()

    def _not_fetched(self, pages: Pages, stage: str, error: BaseException) -> None:
        remedy = "R tries again, and B looks for the node at fault."
        pages.add(Page.empty(stage, f"{failure_text(FETCHING, error)} {remedy}"))
        self._display()
