"""The bisect screen: the suspects on the graph, the trials, and what was found."""

from collections.abc import Callable
from functools import partial

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.screen import Screen

from compiler.base.errors import InputError
from compiler.base.files import safe_filename
from compiler.partition.pieces import Cutter
from compiler.partition.views import partitioned_graph
from compiler.settings.options import Settings
from trtviz.bisection import Bisection, Reproducer, write_reproducer
from trtviz.bisection.strategies import STRATEGIES
from trtviz.bisection.trials import Mark, Question
from trtviz.session.session import Session
from trtviz.tui.kit.document import Document
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.key_bar import KeyBar
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.kit.prompt import Prompt, typed_path
from trtviz.tui.kit.reader import Reader
from trtviz.tui.kit.table import Table
from trtviz.tui.model.listing import Listing
from trtviz.tui.panes.graph_view import GraphView
from trtviz.tui.screens.bisect.driver import Driver, Scope
from trtviz.tui.screens.bisect.errors import ErrorsScreen
from trtviz.tui.screens.bisect.panes import (
    CULPRIT,
    TRIED,
    RangeStrip,
    Title,
    finding_lines,
    next_line,
    node_states,
    suspects_caption,
    trial_line,
    with_holders,
)
from trtviz.tui.screens.saving import SettingsSaver

HINTS = (
    ("space", "run or pause"),
    ("s", "step"),
    ("g b", "good, bad"),
    ("u", "back"),
    ("l", "limit"),
    ("e", "errors"),
    ("a", "apply"),
    ("p", "strategy"),
    ("A", "all"),
    ("r", "reproducer"),
    ("esc", "close"),
    ("?", "help"),
)
WHOLE_MODEL = "all"


class BisectScreen(Screen[Settings | None]):
    """Gives the fixed settings if the user applies the fix. ``scope`` is as for ``--scope``."""

    CSS_PATH = "screen.tcss"
    AUTO_FOCUS = "Table"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]
    BINDINGS = [
        Binding("space", "toggle_running", "Run on, or pause after this trial", priority=True),
        Binding("s", "step", "Run one trial"),
        Binding("g", "mark('good')", "Mark the selected trial good", priority=True),
        Binding("b", "mark('bad')", "Mark the selected trial bad"),
        Binding("u", "back", "Go back one trial"),
        Binding("R", "restart", "Begin anew"),
        Binding("l", "scope", "Limit the search to a block, module or range"),
        Binding("p", "strategy", "Next strategy: binary, sequential or accumulate"),
        Binding("A", "find_all", "Find all culprits, or only the first"),
        Binding("c", "check", "Let a shell command judge each trial"),
        Binding("e", "errors", "Each node's error and range of values"),
        Binding("a", "apply", "Apply the fix"),
        Binding("S", "save", "Save the settings with the fix, as TOML"),
        Binding("r", "reproducer(False)", "Write a reproducer"),
        Binding("w", "reproducer(True)", "Write one with random weights and inputs, and no paths"),
        Binding("escape", "escape", "Cancel the trial, or close"),
        Binding("q", "close", "Close; B takes the search up again"),
        Binding("question_mark", "help", "Help"),
    ]

    def __init__(self, session: Session, scope: Scope = None) -> None:
        super().__init__()
        self.session, self._scope, self.bar = session, scope, JobBar()
        self.driver = Driver(session, self.bar, self._redraw)
        self.graph, self.strip, self.findings = GraphView(), RangeStrip(), Document()
        self.table, self.heading = Table(self._trial_line, lambda width: ""), Title(self.driver)
        self._listed = 0

    def compose(self) -> ComposeResult:
        self.graph.border_title, self.table.border_title = "Graph", "Trials"
        self.findings.border_title = "Findings"
        yield from (self.heading, self.strip)
        yield Container(self.graph, self.table, self.findings, id="panes")
        yield from (self.bar, KeyBar(*HINTS))

    def on_mount(self) -> None:
        self.driver.begin(self._scope)

    def on_unmount(self) -> None:
        self.driver.cancel()
        self.driver.close()

    def action_toggle_running(self) -> None:
        self.driver.toggle()

    def action_step(self) -> None:
        self.driver.runs_on = False
        self.driver.step()
        self._redraw()

    def action_mark(self, mark: Mark) -> None:
        index = self.table.cursor
        self.driver.alter(lambda bisector: bisector.mark(index, mark))

    def action_back(self) -> None:
        self.driver.alter(lambda bisector: bisector.back())

    def action_restart(self) -> None:
        self.driver.alter(lambda bisector: bisector.back(len(bisector.trials)), runs_on=True)

    def action_scope(self) -> None:
        node, scope = self.graph.node, self.driver.scope
        offer = WHOLE_MODEL if scope else (node and node.origin.module) or ""
        title = f"Limit to a block, a module, FIRST..LAST, or {WHOLE_MODEL}"
        self._ask(
            title, offer, lambda text: self.driver.begin(None if text == WHOLE_MODEL else text)
        )

    def action_strategy(self) -> None:
        names = list(STRATEGIES)
        following = names[(names.index(self.driver.plan.strategy) + 1) % len(names)]
        self.driver.begin(self.driver.scope, strategy=following)

    def action_find_all(self) -> None:
        self.driver.begin(self.driver.scope, find_all=not self.driver.plan.find_all)

    def action_check(self) -> None:
        def begin(command: str) -> None:
            self.driver.begin(self.driver.scope, check=command)

        if self.driver.plan.check:
            begin("")
        else:
            self._ask("A command that judges each trial: status 0 is good", "", begin)

    def action_errors(self) -> None:
        def show() -> None:
            culprits = self.driver.result.culprits if self.driver.result else ()
            screen = ErrorsScreen(self.session, culprits[0].name if culprits else "")
            self.app.push_screen(screen, lambda name: self.action_node(name or ""))
            self._redraw()

        self.driver.runs_on = False
        self.driver.when_idle(show)

    def action_node(self, name: str) -> None:
        self.graph.select(name)

    def action_apply(self) -> None:
        if result := self._fixed():
            self.driver.when_idle(partial(self.dismiss, result.settings))

    def action_save(self) -> None:
        if result := self._fixed():
            saver = SettingsSaver(self.session, result.settings, self.bar)
            saver.ask("Save the settings with the fix as")

    def action_reproducer(self, anonymous: bool) -> None:
        result = self.driver.result
        if not (result and self.driver.has_ended and result.subgraph):
            self.bar.say("A reproducer needs a search that has ended with a culprit.", "warn")
            return

        def write(name: str) -> None:
            folder, settings = typed_path(name), self.driver.settings
            work = partial(write_reproducer, self.session, result, folder, settings)
            self.driver.work(
                "Writing the reproducer",
                lambda progress: work(anonymous=anonymous, progress=progress),
                self._tell_of,
            )

        self._ask("Write the reproducer into the folder", f"{self._stem}-reproducer", write)

    def action_escape(self) -> None:
        if self.driver.is_busy:
            self.driver.cancel()
        else:
            self.action_close()

    def action_close(self) -> None:
        self.dismiss(None)

    def action_help(self) -> None:
        bindings = (binding for binding in self.BINDINGS if isinstance(binding, Binding))
        keys = [(self.app.get_key_display(binding), binding.description) for binding in bindings]
        keys += [("j k", "Select a trial, and see it on the graph"), ("tab", "Next pane")]
        lines = ([Styled(f"{key:<6}  ", "bold key"), Styled(text)] for key, text in keys)
        self.app.push_screen(Reader("Bisect", lines))

    @on(Table.Moved)
    def _show_suspects(self) -> None:
        driver = self.driver
        states = node_states(self._selected(), driver.result)
        if driver.partition:
            states = with_holders(states, driver.partition.snapshot)
        self.strip.states, self.strip.caption = states, suspects_caption(states, self.strip.order)
        self.strip.refresh()
        self.graph.overlay({name: state.badge for name, state in states.items()})
        active = [name for name, state in states.items() if state in (CULPRIT, TRIED)]
        self.graph.highlight(active)
        if active:
            self.graph.select(min(active, key=lambda n: self.graph.listing.row_of.get(n, 1 << 30)))

    def _selected(self) -> Question | None:
        """The last trial stands for the present: what comes next, or the conclusion."""
        trials, cursor = self.driver.trials, self.table.cursor
        return trials[cursor].question if cursor < len(trials) - 1 else self.driver.question

    def _redraw(self) -> None:
        driver = self.driver
        if driver.partition and driver.partition is not self.graph.partition:
            self.strip.order = Cutter(driver.partition).own
            named = self.session.sizes().graph(partitioned_graph(driver.partition))
            self.graph.show(Listing.of(named), driver.partition)
        if len(driver.trials) != self._listed:
            self._listed = len(driver.trials)
            self.table.cursor = self._listed - 1
        running = 1 if driver.question else 0
        self.table.fill(self._listed + running)
        self.set_class(driver.has_ended, "-ended")
        self.findings.show(finding_lines(driver))
        self.heading.refresh()

    def _trial_line(self, index: int, width: int) -> Line:
        driver = self.driver
        if index < len(driver.trials):
            return trial_line(index + 1, driver.trials[index], self.table.line_width - 2)
        return next_line(index + 1, driver.question, driver.is_busy) if driver.question else []

    def _fixed(self) -> Bisection | None:
        result = self.driver.result
        if result and result.fix_verified:
            return result
        self.bar.say(
            "There is no fix." if self.driver.has_ended else "There is no fix yet.", "warn"
        )
        return None

    def _ask(self, title: str, offer: str, answered: Callable[[str], object]) -> None:
        def accept(text: str | None) -> None:
            try:
                if text:
                    answered(text)
            except InputError as error:
                self.bar.say(str(error), "bad")

        self.app.push_screen(Prompt(title, offer), accept)

    def _tell_of(self, reproducer: Reproducer) -> None:
        role = "good" if reproducer.reproduces else "warn"
        self.bar.say(f"{reproducer.sentence} {reproducer.command}", role)

    @property
    def _stem(self) -> str:
        return safe_filename(self.session.path.stem)
