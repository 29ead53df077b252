"""Where the time goes: eager against compiled, each block, each fused layer."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding

from compiler.base.files import safe_filename
from compiler.partition.costs import BlockCost, CostModel
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress
from compiler.protocol.timings import Profile
from compiler.settings.options import Settings
from trtviz import profiling
from trtviz.maps.overlays import profile_mismatch
from trtviz.session.machine import gpu_name
from trtviz.session.session import Session
from trtviz.text.charts import bar
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.lines import Line, Styled, joined
from trtviz.tui.kit.table import Table
from trtviz.tui.screens.profile_tables import (
    ProfileTable,
    blocks_view,
    candidates_view,
    layers_view,
)
from trtviz.tui.screens.study import Study

PROFILING, TUNING = "Profiling", "Tuning"
NO_GPU = "There is no GPU here, so nothing can be timed."
BAR_CELLS = 20
Source = Callable[[Progress], tuple[Settings, Profile | None]]


class ProfileFindings(NamedTuple):
    partition: Partition
    costs: list[BlockCost]
    profile: Profile | None
    mismatch: str
    gpu: str | None


class ProfileScreen(Study):
    DEFAULT_CSS = """
    ProfileScreen > #frame > #overview { height: 5; }
    ProfileScreen > #frame > #details { height: 25%; max-height: 7; border-top: solid $faint; }
    """
    BINDINGS = [
        Binding("r", "run", "Profile on the GPU"),
        Binding("t", "tune", "Find the fastest block size and partitioner"),
        Binding("s", "save", "Save the profile"),
        Binding("o", "open", "Open a profile"),
        Binding("tab,right,l", "turn(1)", "Next view", priority=True),
        Binding("shift+tab,left,h", "turn(-1)", "Previous view", priority=True),
        Binding("P", "close", "Close", show=False),
    ]
    HINTS = (("r", "run"), ("t", "tune"), ("s", "save"), ("o", "open"), ("tab", "view"))

    def __init__(self, session: Session) -> None:
        super().__init__("Profile", session)
        self.findings: ProfileFindings | None = None
        self.views = [ProfileTable("", 0, "", lambda index, width: [], lambda index: [])]
        self.view = self.views[0]
        self.overview, self.details = Document(id="overview"), Document(id="details")
        self.overview.can_focus = self.details.can_focus = False
        self.table = Table(lambda *at: self.view.row(*at), lambda width: self.view.heading)

    def body(self) -> ComposeResult:
        yield from (self.overview, *self.table.with_heading(), self.details, self.bar)

    def on_mount(self) -> None:
        session = self.session
        self._load("Counting", lambda _: (session.settings, profiling.saved_profile(session)))

    def needs_worker(self) -> bool:
        return self.bar.is_doing(PROFILING) or self.bar.is_doing(TUNING)

    def action_run(self) -> None:
        session, settings = self.session, self.session.settings
        self._measure(
            PROFILING, lambda told: (settings, profiling.profile(session, settings, told))
        )

    def action_tune(self) -> None:
        self._measure(TUNING, lambda told: profiling.tune(self.session, progress=told))

    def action_save(self) -> None:
        if not (self.findings and (profile := self.findings.profile)):
            return self.bar.say("There is no profile to save yet. r measures one.", "warn")

        def save(path: Path) -> None:
            said = f"Wrote {path.absolute()}"
            write = profiling.write_profile
            self.bar.run(
                "Saving", lambda _: write(profile, path), lambda _: self.bar.say(said, "good")
            )

        return self.ask_for_file("Save the profile as", self._offer, save)

    def action_open(self) -> None:
        def read(path: Path) -> None:
            self._load("Reading", lambda _: (self.session.settings, self._read(path)))

        self.ask_for_file("Open the profile", self._offer, read)

    def action_turn(self, step: int) -> None:
        self.action_view((self.views.index(self.view) + step) % len(self.views))

    def action_view(self, index: int) -> None:
        self.view, self.table.cursor = self.views[index], 0
        self.table.fill(self.view.rows)
        if self.findings:
            self.overview.show([*_overview(self.findings), [], self._tabs()])
        self.query("LineView").refresh()

    def on_table_moved(self) -> None:
        self.details.show(self.view.details(self.table.cursor) if self.view.rows else [])

    def on_table_chosen(self) -> None:
        if self.view.name == "tuning" and self.findings and self.findings.profile:
            partitioner, size, _, timing, _ = self.findings.profile.candidates[self.table.cursor]
            if timing:
                settings = self.session.settings
                self.dismiss(settings.replace(partitioner=partitioner, min_block_size=size))

    @property
    def _offer(self) -> str:
        return f"{safe_filename(self.session.path.stem)}-profile.json"

    def _read(self, path: Path) -> Profile:
        """A profile of this very partition is kept, so that the time overlays find it."""
        session, profile = self.session, profiling.read_profile(path)
        fits = not profile_mismatch(profile, session.partition())
        if fits and list(profile.flags) == session.settings.flags():
            profiling.keep_profile(session, session.settings, profile)
        return profile

    def _measure(self, title: str, source: Source) -> None:
        if self.findings and not self.findings.gpu:
            self.bar.say(f"{NO_GPU} o opens a profile from a machine that has one.", "warn")
        elif not self.bar.jobs:
            self._load(title, source)

    def _load(self, title: str, source: Source) -> None:
        def work(progress: Progress) -> ProfileFindings:
            return _findings(self.session, *source(progress))

        self.bar.run(title, work, self._show)

    def _show(self, findings: ProfileFindings) -> None:
        self.findings, (partition, costs, profile, mismatch, _) = findings, findings
        self.views = [blocks_view(partition, costs, None if mismatch else profile)]
        if profile:
            self.views.insert(0, layers_view(profile))
        if profile and profile.candidates:
            self.views.insert(0, candidates_view(profile.candidates))
        self.action_view(0)
        if mismatch:
            self.bar.say(mismatch, "warn")

    def _tabs(self) -> Line:
        return [
            Styled(f"[{view.name}]", "bold key")
            if view is self.view
            else Styled(f" {view.name} ", "muted", f"screen.view({index})")
            for index, view in enumerate(self.views)
        ]


def _findings(session: Session, settings: Settings, profile: Profile | None) -> ProfileFindings:
    partition = session.partition(settings)
    cost_model = CostModel(session.lowering(settings), session.ranges(settings))
    costs = [cost_model.block(partition, block) for block in partition.blocks]
    mismatch = profile_mismatch(profile, partition) if profile else ""
    return ProfileFindings(partition, costs, profile, mismatch, gpu_name())


def _overview(findings: ProfileFindings) -> Iterator[Line]:
    profile = findings.profile
    if profile is None:
        state = (
            f"Nothing is timed yet. r profiles on the {findings.gpu}." if findings.gpu else NO_GPU
        )
        yield [Styled(state, "bold" if findings.gpu else "bold warn")]
        yield [Styled("Below are only counts. o opens the file that this writes on a GPU:")]
        yield [Styled("  trtviz profile MODEL -o FILE", "key")]
        return
    graphs = "CUDA graphs" if profile.cuda_graphs else ""
    facts = filter(None, (profile.gpu, profile.library, graphs, shlex.join(profile.flags)))
    yield joined([Styled(fact, "muted")] for fact in facts)
    peer = profile.torch_compile
    rows = [
        ("eager", profile.eager, "torch", ""),
        *([("torch.compile", peer, "torch", "")] if peer else []),
        ("compiled", profile.compiled, "tensorrt", f"  {profile.speedup:.2f}× eager"),
    ]
    slowest, width = max(row[1].median for row in rows), max(len(row[0]) for row in rows)
    for label, timing, role, remark in rows:
        heat = Styled(bar(timing.median, slowest, BAR_CELLS), role)
        yield [Styled(f"{label:<{width}} "), heat, Styled(f" {timing}"), Styled(remark, "bold")]
    if profile.breakdown:
        yield [Styled(str(profile.breakdown), "muted")]
