"""The main screen. It lays the widgets out and ties each key to whatever does the work."""

import shlex
from collections.abc import Callable
from importlib import import_module
from typing import Any

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from compiler.base.errors import InputError
from compiler.partition.costs import CostModel
from compiler.partition.stages import PARTITIONED
from compiler.settings.options import OPTIONS
from trtviz.session.machine import gpu_name
from trtviz.session.session import Session
from trtviz.text.precision import kept_lines, shares_sentence
from trtviz.tui.controllers import copying
from trtviz.tui.controllers.checks import Checks
from trtviz.tui.controllers.commands import Commands, help_lines
from trtviz.tui.controllers.comparing import Comparing
from trtviz.tui.controllers.editing import edit_source
from trtviz.tui.controllers.excluding import toggled
from trtviz.tui.controllers.overlays import Overlays
from trtviz.tui.controllers.reloading import Handover, Reloading
from trtviz.tui.controllers.shipping import Shipping
from trtviz.tui.controllers.steering import VIEW_ONLY, Steering
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.jobs import BackgroundJob
from trtviz.tui.kit.key_bar import KeyBar
from trtviz.tui.kit.lines import Styled
from trtviz.tui.kit.reader import Reader
from trtviz.tui.model.resume import last_settings
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.browser import Browser
from trtviz.tui.panes.graph_view import GraphView
from trtviz.tui.panes.header import Header
from trtviz.tui.panes.inspection import heading
from trtviz.tui.panes.strip import PartitionStrip
from trtviz.tui.panes.summary import SummaryPane
from trtviz.tui.screens.engines import EnginesScreen
from trtviz.tui.screens.ops_table import OpsScreen
from trtviz.tui.screens.saving import SettingsSaver
from trtviz.tui.screens.trace import TraceScreen

WATCH_SECONDS = 2
HINTS = (
    ("[ ]", "stage"),
    ("n", "next fallback"),
    ("+ -", "block size"),
    ("x", "exclude op"),
    ("b", "build"),
    ("v", "verify"),
    ("B", "bisect"),
    ("e", "export"),
    ("d", "diff"),
    ("/", "search"),
    ("z", "fold"),
    ("u", "undo"),
    ("s", "settings"),
    ("o", "ops"),
    ("t", "trace"),
    ("L", "edit source"),
    ("ctrl+p", "commands"),
    ("q", "quit"),
    ("?", "help"),
)
VIEWING_HINTS = (
    ("/", "search"),
    ("f", "filter"),
    ("z", "fold"),
    ("w", "weights"),
    ("t", "trace"),
    ("e", "export"),
    ("q", "quit"),
    ("?", "help"),
)


class MainScreen(Screen[None]):
    CSS_PATH = "main_screen.tcss"
    AUTO_FOCUS = "GraphView"
    COMMANDS = {Commands}
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide"), (190, "-roomy")]
    BINDINGS = [
        Binding("n", "next_fallback(1)", "Next fallback"),
        Binding("N", "next_fallback(-1)", "Previous fallback"),
        Binding("plus,equals_sign", "block_size(1)", "Raise the minimum block size"),
        Binding("minus", "block_size(-1)", "Lower the minimum block size"),
        Binding("x", "exclude('op')", "Exclude or include the op"),
        Binding("X", "exclude('node')", "Exclude or include the node"),
        Binding("m", "exclude('module')", "Exclude or include the module"),
        Binding("p", "cycle('partitioner')", "Switch the partitioner"),
        Binding("F", "cycle('precision')", "Switch the precision"),
        Binding("s", "settings", "Settings"),
        Binding("u", "undo", "Undo"),
        Binding("U", "redo", "Redo"),
        Binding("r", "resume", "Resume the last settings for this model"),
        Binding("S", "save", "Save the settings as TOML"),
        Binding("b", "build", "Build the engines"),
        Binding("greater_than_sign", "ship", "Write the folder to ship"),
        Binding("v", "verify", "Verify against eager PyTorch"),
        Binding("B", "bisect", "Bisect a failure"),
        Binding("a", "advise", "Advice: blockers and block sizes"),
        Binding("c", "compare", "Compare with the settings or the version before"),
        Binding("V", "compare_versions", "Compare with the version before the last reload"),
        Binding("P", "study('profile', 'ProfileScreen')", "Profile on the GPU"),
        Binding("o", "ops", "Table of ops"),
        Binding("percent_sign", "precision", "FLOPs by dtype, and what is kept in fp32"),
        Binding("E", "engines", "Engines: inputs, outputs, size and log"),
        Binding("t", "trace", "Trace the node from source to layers"),
        Binding("L", "edit", "Open the node's source line in $EDITOR"),
        Binding("O", "overlay", "Next overlay: precision, time or error"),
        Binding("e", "export", "Export a map"),
        Binding("y", "copy_node", "Copy the node"),
        Binding("Y", "copy_command", "Copy the command line for these settings"),
        Binding("C", "copy_call", "Copy a Torch-TensorRT script for these settings"),
        Binding("W", "messages", "Warnings and messages"),
        Binding("escape", "escape", "Cancel the job, or clear the search and filter"),
        Binding("R", "retry", "Try again, or reload a changed file"),
        Binding("T", "app.switch_theme", "Light or dark theme"),
        Binding("question_mark,f1", "help", "Help"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(
        self,
        session: Session,
        view_only: bool,
        lowering: BackgroundJob[CostModel] | None,
        handover: Handover | None = None,
    ) -> None:
        super().__init__()
        self.session, self._lowering = session, lowering
        self.workspace, self.bar = Workspace(session, view_only), JobBar()
        self.browser, self.strip = Browser(self.workspace, self.bar), PartitionStrip(self.workspace)
        self.header, self.summary = Header(self.workspace), SummaryPane(self.workspace)
        self.steering = Steering(self.workspace, self.bar, self._repartitioned, self._restated)
        self.checks = Checks(self.workspace, self.bar, self._restated)
        self.overlays = Overlays(self.workspace, self.bar, self.browser.pane)
        self.shipping = Shipping(self.checks)
        self.reloading = Reloading(self.workspace, self.bar, self.browser, handover)
        self.comparing = Comparing(self.steering, self.reloading)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.strip, self.summary, self.browser, self.bar)
        yield KeyBar(*(VIEWING_HINTS if self.workspace.view_only else HINTS))

    def on_mount(self) -> None:
        self.set_interval(WATCH_SECONDS, self.check_files)
        if not self.workspace.view_only:
            self.steering.start(self._lowering)
            self.bar.run_quietly(gpu_name, self._name_device)
        if self.reloading.comparison:
            self.reloading.start()
        elif not self.workspace.view_only:
            self.workspace.resumable = last_settings(self.session.path, self.session.settings)
        if resumable := self.workspace.resumable:
            self.bar.say(f"r resumes your last settings: {shlex.join(resumable.flags())}")

    def check_files(self) -> None:
        self.steering.check_edits()
        if not self.workspace.is_replaced and not self.session.archive.is_current():
            self.workspace.is_replaced = True
            text = "has changed on disk, and this is still the old one. R loads the new one."
            self.bar.say(f"{self.session.path.name} {text}", "warn")
            self.header.refresh()

    def action_next_fallback(self, direction: int) -> None:
        self.steering.when_settled(lambda: self.browser.next_fallback(direction))

    def action_stage(self, stage: str) -> None:
        if stage in self.browser.pages.names:
            self.browser.open(stage)
        else:
            self.steering.when_settled(lambda: self.browser.open(self.browser.pages.names[1]))

    def action_node(self, name: str) -> None:
        self.browser.go_to(name)

    def action_fallback(self, name: str) -> None:
        self.browser.go_to(name, PARTITIONED)

    def action_body(self, index: int) -> None:
        self.browser.enter_body(index)

    def action_block_size(self, step: int) -> None:
        if size := self.session.settings.min_block_size + step:
            self.steering.change(self.session.settings.replace(min_block_size=size))
        else:
            self.bar.say("The minimum block size is 1 already.", keep=False)

    def action_cycle(self, name: str) -> None:
        choices, settings = OPTIONS[name].choices, self.session.settings
        following = choices[(choices.index(getattr(settings, name)) + 1) % len(choices)]
        self.steering.change(settings.replace(**{name: following}))

    def action_exclude(self, kind: str) -> None:
        try:
            settings = self.session.by_name() if kind == "node" else self.session.settings
            self.steering.change(toggled(settings, self.browser, kind))
        except InputError as error:
            self.bar.say(str(error), "warn")

    def action_settings(self) -> None:
        from trtviz.tui.screens.settings_form import SettingsForm

        if self.workspace.view_only:
            self.bar.say(VIEW_ONLY, "warn")
        else:
            self.app.push_screen(SettingsForm(self.session), self.steering.change)

    def action_undo(self) -> None:
        self.steering.undo()

    def action_redo(self) -> None:
        self.steering.redo()

    def action_resume(self) -> None:
        if self.workspace.resumable is None:
            self.bar.say("There are no earlier settings to resume.", keep=False)
        self.steering.change(self.workspace.resumable)

    def action_save(self) -> None:
        SettingsSaver(self.session, self.session.settings, self.bar).ask("Save the settings as")

    def action_build(self) -> None:
        self.steering.when_settled(self.checks.build)

    def action_verify(self) -> None:
        self.steering.when_settled(self.checks.verify)

    def action_study(self, module: str, name: str, *arguments: Any) -> None:
        """Open a screen that may hand back settings. It is imported only now, to start sooner."""
        screen = getattr(import_module(f"trtviz.tui.screens.{module}"), name)
        self._open(lambda: screen(self.session, *arguments), self.steering.change)

    def action_bisect(self) -> None:
        self.steering.when_settled(lambda: self.checks.bisect(self.steering.change))

    def action_advise(self) -> None:
        from trtviz.tui.screens.ways_past import WaysPastScreen

        if stopped := self.session.stopped():
            self.app.push_screen(WaysPastScreen(self.session, stopped), self.steering.change)
        else:
            self.action_study("advice", "AdviceScreen")

    def action_compare(self) -> None:
        self.comparing.with_latest()

    def action_compare_versions(self) -> None:
        self.comparing.with_earlier_version()

    def action_edit(self) -> None:
        edit_source(self.browser.pane.node, self.session.path, self.bar)

    def action_ship(self) -> None:
        self.steering.when_settled(self.shipping.ask)

    def action_ops(self) -> None:
        def show_nodes(op: str | None) -> None:
            if op:
                self.browser.open(PARTITIONED)
                self.browser.pane.set_filter(f"op:{op}")

        self._open(lambda: OpsScreen(self.workspace, self.steering.change), show_nodes)

    def action_engines(self) -> None:
        def screen() -> EnginesScreen:
            return EnginesScreen(self.workspace, self.browser.subject_block)

        self._open(screen, lambda block: self.action_stage(block) if block else None)

    def action_trace(self) -> None:
        if node := self.browser.subject:
            self.app.push_screen(TraceScreen(self.workspace, node))

    def action_overlay(self, name: str = "") -> None:
        self.overlays.choose(name)

    def action_export(self) -> None:
        from trtviz.tui.screens.export import ExportScreen

        node, stage = self.browser.subject, self.browser.stage
        found = self.workspace.results, self.reloading.comparison
        self.app.push_screen(ExportScreen(self.session, stage, node.name if node else None, *found))

    def action_copy_node(self) -> None:
        copying.copy_node(self.browser, self.bar)

    def action_copy_command(self) -> None:
        copying.copy_command(self.session, self.bar)

    def action_copy_call(self) -> None:
        self.steering.when_settled(lambda: copying.copy_call(self.session, self.bar))

    def action_precision(self) -> None:
        def show() -> None:
            use = self.workspace.precision
            assert use is not None
            lines = [[Styled(shares_sentence(use))]]
            if use.kept:
                lines += [*heading("Kept in fp32"), *([Styled(text)] for text in kept_lines(use))]
            self.app.push_screen(Reader("Precision", lines))

        self.steering.when_settled(show)

    def action_messages(self) -> None:
        warnings = self.workspace.partition.warnings if self.workspace.partition else ()
        lines = [[Styled("!  ", "warn"), Styled(warning)] for warning in warnings]
        lines += [*heading("Messages, oldest first"), *self.bar.messages]
        self.app.push_screen(Reader("Warnings and messages", lines[not warnings :]))

    def action_escape(self) -> None:
        if self.bar.jobs:
            self.session.cancel()
        elif not self.browser.leave_body():
            self.browser.pane.clear_queries()
            self.bar.clear()

    async def action_retry(self) -> None:
        if not self.session.archive.is_current():
            await self.run_action("app.reload")
        elif self.workspace.failure:
            self.steering.settle()
        else:
            self.steering.when_settled(self.browser.repartition)

    def action_help(self) -> None:
        self.app.push_screen(Reader("Keys", help_lines(self)))

    @on(GraphView.Moved)
    def _mark_strip(self) -> None:
        node = self.browser.lowered_subject
        self.strip.selected = node.name if node else ""
        self.strip.redraw()

    @on(JobBar.Ticked)
    def _ticked(self) -> None:
        self.checks.refresh()

    def _open(self, screen: Callable[[], Screen[Any]], answered: Callable[[Any], Any]) -> None:
        self.steering.when_settled(lambda: self.app.push_screen(screen(), answered))

    def _name_device(self, name: str | None) -> None:
        self.workspace.gpu = name or ""
        self.header.refresh()

    def _repartitioned(self) -> None:
        self.overlays.expire()
        self.browser.repartition()
        self.reloading.repartitioned()
        self._redraw()
        if isinstance(self.app.screen, OpsScreen):
            self.app.screen.recount()

    def _restated(self) -> None:
        self.browser.inspect()
        self._redraw()

    def _redraw(self) -> None:
        browser = self.browser
        for widget in (self.header, self.strip, self.summary, browser.stages, browser.pane.view):
            widget.redraw()
