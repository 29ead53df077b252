"""The stages, each with what it did."""

from compiler.base.text import plural
from compiler.graph.lowered import Stage
from compiler.partition.result import without_prefix
from compiler.partition.stages import PARTITIONED, SPLIT, is_layers
from trtviz.tui.kit.cursor_list import CursorList
from trtviz.tui.kit.lines import Line, Styled, spread
from trtviz.tui.model.pages import Pages
from trtviz.tui.model.placement import ENGINE_STATES

VALIDITY = {None: Styled(""), True: Styled(" ✓", "good"), False: Styled(" ✗", "bold bad")}


class StageList(CursorList, can_focus=False):
    BORDER_TITLE = "Stages"
    pages: Pages | None = None

    @property
    def count(self) -> int:
        return len(self.pages.names) if self.pages else 0

    def show(self, pages: Pages, stage: str) -> None:
        self.pages = pages
        self.move_to(pages.names.index(stage))

    def line(self, index: int, width: int) -> Line:
        assert self.pages is not None
        name = self.pages.names[index]
        label, facts = _described(self.pages, index)
        is_current = index == self.cursor
        label = label._replace(role=f"bold {label.role}") if is_current else label
        line = spread([Styled("▸" if is_current else " ", "bold key"), label], facts, width)
        return [span._replace(action=f"screen.stage({name!r})") for span in line]


def _described(pages: Pages, index: int) -> tuple[Styled, Line]:
    name, partition = pages.names[index], pages.partition
    if name in pages.passes:
        stage = pages.passes[name]
        before = pages.passes[pages.names[index - 1]] if index else None
        return Styled(name, "" if stage.changed else "muted"), _pass_facts(stage, before)
    assert partition is not None
    if name == PARTITIONED:
        return Styled(name), [Styled(f" {len(partition.snapshot.ops):,}", "muted")]
    if name == SPLIT:
        return Styled(name), [Styled(f" {plural(len(partition.blocks), 'block')}", "muted")]
    if is_layers(name):
        return Styled(f"    {name.partition('.')[2]}", "muted"), []
    block = pages.workspace.block(name)
    assert block is not None
    state = ENGINE_STATES[pages.workspace.engine_state(name)]
    word = f"{state.glyph} {state.word}" if state.glyph.strip() else ""
    label = Styled(f"{'●' if block.kind == 'tensorrt' else '◆'} {without_prefix(name)}", block.kind)
    return label, [Styled(word, state.role), Styled(f" {len(block.nodes):>5,}", "muted")]


def _pass_facts(stage: Stage, before: Stage | None) -> Line:
    count = len(stage.snapshot.ops) if stage.changed else 0
    if before is None:
        return [Styled(f" {count:,}", "muted")]
    if not stage.changed:
        return [Styled(" skipped", "warn") if stage.note == "skipped" else Styled(" ·", "faint")]
    delta = count - len(before.snapshot.ops)
    time = f"{stage.seconds:.1f}s" if stage.seconds >= 1 else f"{stage.seconds * 1e3:.0f}ms"
    return [
        VALIDITY[stage.valid],
        Styled(f" {time}", "muted"),
        Styled(f" {delta:+,}" if delta else " ±0"),
    ]
