"""What to fix first, and what each block size gives."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.text import listed, percent, plural
from compiler.graph.snapshot import short_op
from compiler.partition.advice import Advice, Blocker, advise, caveats
from compiler.partition.matching import OpMatcher
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress
from compiler.settings.options import Settings
from trtviz.session.session import Session
from trtviz.text.charts import SweepRow, sweep_rows
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.lines import Line, Styled, fit
from trtviz.tui.kit.table import Table
from trtviz.tui.model.placement import REASONS
from trtviz.tui.screens.study import Study, labelled

SOURCES_SHOWN = 6


class AdviceScreen(Study):
    DEFAULT_CSS = """
    AdviceScreen > #frame { max-height: 38; }
    AdviceScreen > #frame > Document:focus { border-top: solid $key; border-bottom: solid $key; }
    AdviceScreen > #frame > Table { height: 2fr; }
    AdviceScreen > #frame > Document { height: 3fr; padding: 0 0 0 2; border-top: solid $faint;
        border-bottom: solid $faint; }
    """
    BINDINGS = [Binding("a", "close", "Close", show=False)]
    HINTS = (("j k", "move"), ("tab", "next pane"), ("enter", "apply"))

    def __init__(self, session: Session) -> None:
        super().__init__("Advice", session)
        self.advice = Advice([], [], [])
        self.partition: Partition | None = None
        self.blockers = _Pane(self._blocker_line, _blockers_heading)
        self.sizes = _Pane(self._size_line, _sizes_heading)
        self.details = Document()

    def body(self) -> ComposeResult:
        yield from (*self.blockers.with_heading(), self.details)
        yield from (*self.sizes.with_heading(), self.bar)

    def on_mount(self) -> None:
        def work(progress: Progress) -> tuple[Partition, Advice]:
            partition = self.session.partition(settings, progress)
            return partition, advise(self.session.lowering(settings), settings)

        settings = self.session.settings
        self.bar.run("Partitioning without each blocker", work, lambda found: self._show(*found))

    def on_table_moved(self) -> None:
        if self.partition:
            self.details.show(self._details(self.partition))

    def on_table_chosen(self) -> None:
        settings = self.session.settings
        if self.sizes.has_focus and self.advice.sweep:
            size = self.advice.sweep[self.sizes.cursor].min_block_size
            is_current = self._size_rows(0)[self.sizes.cursor].is_current
            self.dismiss(None if is_current else settings.replace(min_block_size=size))
        elif self.blockers.has_focus and self.partition and (blocker := self._blocker):
            named = self.session.by_name(self.partition.settings)
            if (lifted := _without_exclusion(named, self.partition, blocker)) != named:
                self.dismiss(lifted)
            else:
                self.bar.say("This one takes more than a setting to mend: see Try.", "warn")

    @property
    def _ranked(self) -> list[Blocker]:
        singles, pairs = self.advice.blockers, self.advice.pairs
        return pairs + singles if self.advice.first in pairs else singles + pairs

    @property
    def _blocker(self) -> Blocker | None:
        return self._ranked[self.blockers.cursor] if self._ranked else None

    def _show(self, partition: Partition, advice: Advice) -> None:
        self.partition, self.advice = partition, advice
        nodes, _, placed, engines = partition.summary
        self.retitle(f"Advice · {plural(engines, 'engine')} · {percent(placed, nodes)} of nodes")
        self.blockers.fill(len(self._ranked))
        self.sizes.fill(len(advice.sweep))
        self.sizes.move_to([row.is_current for row in self._size_rows(0)].index(True))
        self.blockers.styles.max_height = max(len(self._ranked), 1)
        self.sizes.styles.max_height = len(advice.sweep)
        self.blockers.can_focus = bool(self._ranked)
        (self.blockers if self._ranked else self.sizes).focus()
        for caveat in caveats(partition.settings):
            self.bar.say(caveat, "warn")

    def _details(self, partition: Partition) -> Iterator[Line]:
        if (blocker := self._blocker) is None:
            yield [Styled("✓ No op blocks TensorRT.", "good")]
            if partition.has_stranded:
                yield [Styled("Only the block size keeps nodes out. Pick a smaller one below.")]
            return
        yield [Styled(blocker.payoff, "bold")]
        yield labelled("Why", blocker.reason.message)
        yield labelled("Try", blocker.reason.remedy)
        nodes = [partition.snapshot[name] for name in blocker.nodes]
        frames = list({frame: None for node in nodes if (frame := node.origin.source)})
        for index, frame in enumerate(frames[:SOURCES_SHOWN]):
            yield [
                *labelled("" if index else "Where", frame.short, "key"),
                Styled(f"  {frame.code}"),
            ]
        if len(frames) > SOURCES_SHOWN:
            yield labelled("", f"and {plural(len(frames) - SOURCES_SHOWN, 'more line')}", "muted")
        yield labelled("Nodes", listed(blocker.nodes, 8))
        if modules := {node.origin.module: None for node in nodes if node.origin.module}:
            yield labelled("In", listed(modules, 3))

    def _blocker_line(self, index: int, width: int) -> Line:
        blocker = self._ranked[index]
        look, gain = (
            REASONS[blocker.reason.code],
            blocker.after.in_tensorrt - blocker.now.in_tensorrt,
        )
        engines = f"{blocker.now.engines:,} → {blocker.after.engines:,}"
        return [
            Styled(
                fit(" + ".join(map(short_op, blocker.ops)), _op_cells(width)), f"bold {look.role}"
            ),
            Styled(f"{len(blocker.nodes):>6,}{engines:>12}{gain:>+13,}  "),
            Styled("only together" if len(blocker.ops) > 1 else look.word, "muted"),
        ]

    def _size_rows(self, width: int) -> list[SweepRow]:
        nodes = self.partition.summary.nodes if self.partition else 0
        size = self.session.settings.min_block_size
        return list(sweep_rows(self.advice.sweep, nodes, size, _bar_cells(width)))

    def _size_line(self, index: int, width: int) -> Line:
        row = self._size_rows(width)[index]
        return [
            Styled(f"{row.sizes:<10}{row.engines:>8} ", "bold" if row.is_current else ""),
            Styled(row.engines_bar, "key"),
            Styled(f"{row.coverage:>8} ", "bold" if row.is_current else ""),
            Styled(row.coverage_bar, "tensorrt"),
            Styled(" ◂ now" if row.is_current else "", "bold"),
        ]


class _Pane(Table):
    """Of two tables, only the one that Enter would act on shows its cursor."""

    def background(self, index: int) -> str:
        return super().background(index) if self.has_focus else self.BACKGROUND

    def line(self, index: int, width: int) -> Line:
        mark, *rest = super().line(index, width)
        return [mark if self.has_focus else mark._replace(role="faint"), *rest]


def _without_exclusion(settings: Settings, partition: Partition, blocker: Blocker) -> Settings:
    matcher = OpMatcher(settings.exclude_ops)
    nodes = [partition.snapshot[name] for name in blocker.nodes]
    ops = {typed for node in nodes for typed in matcher.matches(node)}
    names = {name for node in nodes for name in (node.name, *node.origin.nodes)}
    return settings.replace(
        exclude_ops=[op for op in settings.exclude_ops if op not in ops],
        exclude_nodes=[name for name in settings.exclude_nodes if name not in names],
    )


def _op_cells(width: int) -> int:
    return min(max(width - 52, 10), 44)


def _bar_cells(width: int) -> int:
    return max((width - 38) // 2, 1)


def _blockers_heading(width: int) -> str:
    figures = f"{'nodes':>6}{'engines':>12}{'in TensorRT':>13}"
    return f"{fit('without this op', _op_cells(width))}{figures}  why"


def _sizes_heading(width: int) -> str:
    return f"{'block size':<10}{'engines':>8} {'':<{_bar_cells(width)}}{'nodes':>8} in TensorRT"
