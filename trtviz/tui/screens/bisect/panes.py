"""The bisect screen's lines: its title, the strip of suspects, each trial, and the findings."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from compiler.base.text import listed, plural
from compiler.graph.bodies import with_inner_ops
from compiler.graph.snapshot import Snapshot
from compiler.protocol.bisecting import NodeError
from trtviz.bisection import Bisection, Culprit
from trtviz.bisection.trials import Question, Trial
from trtviz.text.tables import table
from trtviz.tui.kit.key_bar import hints_line
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, fit, joined, spread, width_of
from trtviz.tui.panes.graph_view import Badge
from trtviz.tui.screens.bisect.driver import Driver

VERDICTS = {"good": ("✓", "good"), "bad": ("✗", "bad"), "other": ("?", "warn"), "": ("·", "muted")}
DOING = {
    "check": "Checking whether it fails",
    "confirm": "Checking that the failure repeats",
    "passes": "Checking the passes, and finding the cause",
    "search": "Searching",
    "barrier": "Looking for the fusion that TensorRT gets wrong",
    "weigh": "Measuring the rounding of each module",
    "values": "Comparing the culprit's values",
    "cure": "Looking for a cure",
    "trim": "Dropping what the cure does not need",
    "unseen": "Trying the cure on the other inputs",
}
FIX_SENTENCES_FIRST = 2
"""The fix, and that it was verified, stand above the culprits, of which there may be many."""


class NodeStanding(NamedTuple):
    """How one node stands in the search."""

    glyph: str
    role: str
    badge: Badge


CULPRIT = NodeStanding("✗", "bold bad", Badge("culprit", 1.0))
TRIED = NodeStanding("█", "warn", Badge("in trial", 0.6))
IN_FIX = NodeStanding("+", "bold good", Badge("cure", 0.3))
SUSPECT = NodeStanding("▒", "key", Badge("suspect", 0.15))
STATES = (CULPRIT, TRIED, IN_FIX, SUSPECT)


def node_states(question: Question | None, result: Bisection | None) -> dict[str, NodeStanding]:
    """With no question, the search has ended."""
    fixed = question.fixed if question else result.fixed_nodes if result else ()
    states = dict.fromkeys(question.suspects if question else (), SUSPECT)
    states |= dict.fromkeys(fixed, IN_FIX)
    states |= dict.fromkeys(question.probe.nodes if question else (), TRIED)
    if result and (question is None or question.purpose in ("values", "cure", "trim", "unseen")):
        states |= dict.fromkeys((culprit.name for culprit in result.culprits), CULPRIT)
    return states


def with_holders(states: dict[str, NodeStanding], graph: Snapshot) -> dict[str, NodeStanding]:
    """A branch or a loop stands as the gravest of itself and the nodes within it."""
    states = dict(states)
    for holder in graph.holders:
        found = {states.get(node.name) for node in with_inner_ops([holder])}
        if state := next((state for state in STATES if state in found), None):
            states[holder.name] = state
    return states


class Title(LineView):
    DEFAULT_CSS = "Title { height: 1; padding: 0 1; background: $band; }"
    BACKGROUND = "band"

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self.driver = driver

    def line(self, index: int, width: int) -> Line:
        driver, plan, scope = self.driver, self.driver.plan, self.driver.scope
        within = scope if isinstance(scope, str) else listed(scope or (), 2)
        parts = [
            [Styled("Bisect ", "bold key"), Styled(driver.session.path.name, "bold")],
            [Styled(plan.strategy, "", "screen.strategy")],
            [Styled("all culprits" if plan.find_all else "first culprit", "", "screen.find_all")],
            [Styled(within or "whole model", "", "screen.scope")],
            *([[Styled(f"check: {plan.check}", "", "screen.check")]] if plan.check else []),
        ]
        runner = driver.trials[0].finding.runner if driver.trials else ""
        return spread(joined(parts), [Styled(f" {runner}", "muted")], width)


class RangeStrip(LineView):
    """The whole model from left to right, and how much of it is still suspect."""

    DEFAULT_CSS = "RangeStrip { height: 1; margin: 0 1; }"
    order: Sequence[str] = ()
    states: dict[str, NodeStanding] = {}
    caption = ""

    def line(self, index: int, width: int) -> Line:
        caption = [Styled(f"  {self.caption}", "muted")]
        cells = []
        for names in in_cells(self.order, width - width_of(caption)):
            found = {self.states.get(name) for name in names}
            state = next((state for state in STATES if state in found), None)
            cells.append(Styled(state.glyph, state.role) if state else Styled("·", "faint"))
        return spread(cells, caption, width)


def in_cells(names: Sequence[str], cells: int) -> Iterator[Sequence[str]]:
    """The nodes that each cell of a strip stands for. A node may take several cells."""
    for cell in range(cells if names else 0):
        start = cell * len(names) // cells
        yield names[start : max((cell + 1) * len(names) // cells, start + 1)]


def trial_line(number: int, trial: Trial, width: int) -> Line:
    purpose, verdict, tried, outcome = trial.row()
    glyph, role = VERDICTS[verdict.rstrip("*")]
    left = [Styled(f"{number:>2} ", "muted"), Styled(f"{glyph} {verdict:<6}", role)]
    return spread([*left, *_tried(purpose, tried)], [Styled(f" {outcome}", role)], width)


def next_line(number: int, question: Question, is_running: bool) -> Line:
    state = Styled("… now   " if is_running else "  next  ", "key")
    return [Styled(f"{number:>2} ", "muted"), state, *_tried(question.purpose, str(question))]


def _tried(purpose: str, tried: str) -> Line:
    return [Styled(fit(purpose, 8), "muted"), Styled(tried)]


def finding_lines(driver: Driver) -> Iterator[Line]:
    """What matters most comes first, since a small terminal shows only a few lines."""
    result, question = driver.result, driver.question
    if question:
        paused = "" if driver.runs_on else " Paused."
        doing = ", ".join(filter(None, (DOING[question.purpose], driver.time_left)))
        yield [Styled(f"{doing}.", "bold"), Styled(paused, "bold warn")]
        if paused and not driver.is_busy:
            yield hints_line([("s", "step"), ("space", "run on"), ("g b", "mark"), ("u", "back")])
    if result is None or (question and result.fault is None):
        return
    fault, *details = result.fault_sentences()
    yield [Styled(fault, "bold bad" if result.fault else "bold good")]
    if result.pass_name:
        yield [Styled("Pass  ", "muted"), Styled(result.pass_name, "bold bad")]
    is_told = question is None or result.fix_verified  # a fix works before it has been trimmed
    role = "good" if result.fix_verified else "warn"
    fix = [[Styled(sentence, role)] for sentence in result.fix_sentences()] if is_told else []
    yield from fix[:FIX_SENTENCES_FIRST]
    for culprit in result.culprits:
        yield from _culprit_lines(culprit)
    yield from fix[FIX_SENTENCES_FIRST:]
    if result.fix_verified:
        yield hints_line([("a", "apply the fix"), ("S", "save it"), ("r", "reproducer")])
    yield from (
        [Styled(sentence, "muted")] for sentence in (*details, result.failure.warning) if sentence
    )
    if values := next((c.values for c in result.culprits if c.values), None):
        yield from ([], *value_lines(values))


def _culprit_lines(culprit: Culprit) -> Iterator[Line]:
    name = Styled(culprit.name, "bold bad", f"screen.node({culprit.name!r})")
    yield [Styled("Culprit  ", "muted"), name, Styled(f"  {culprit.op}  {culprit.module}", "muted")]
    if culprit.together_with:
        yield [Styled(" " * 9), Styled(f"only together with {listed(culprit.together_with)}")]
    if culprit.source:
        place = culprit.source.replace("\\", "/").rpartition("/")[2]
        yield [Styled(" " * 9), Styled(f"{place}  ", "key"), Styled(culprit.code)]


def value_lines(values: NodeError) -> Iterator[Line]:
    """Expected beside actual."""
    for index, row in enumerate(table(values.rows(), "<>>")):
        yield [Styled(row[2:], "" if index else "bold muted")]


def suspects_caption(states: dict[str, NodeStanding], order: Collection[str]) -> str:
    counts = {state: sum(found is state for found in states.values()) for state in STATES}
    if counts[CULPRIT]:
        return f"{plural(counts[CULPRIT], 'culprit')} in {plural(len(order), 'node')}"
    left = counts[TRIED] + counts[SUSPECT]
    return f"{left:,} of {len(order):,} suspect" if left else plural(len(order), "node")
