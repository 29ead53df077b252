"""Two lines under the strip: how the model is split, and what to do first."""

from collections import Counter

from compiler.base.text import percent, plural, scaled
from compiler.graph.stopped import failure_sentence
from compiler.partition.precision_use import FP32, PrecisionUse
from compiler.partition.result import Partition
from trtviz.tui.kit.key_bar import hints_line
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled, joined, spread, width_of
from trtviz.tui.model.placement import ENGINE_STATES, REASONS
from trtviz.tui.model.workspace import Workspace


class SummaryPane(LineView):
    DEFAULT_CSS = "SummaryPane { height: 2; }"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    @property
    def count(self) -> int:
        return 2

    def line(self, index: int, width: int) -> Line:
        workspace, partition = self.workspace, self.workspace.partition
        if partition is None or not workspace.is_settled:
            return _waiting(workspace)[index]
        if index == 0:
            return spread(
                _figures(workspace, partition), _engine_states(workspace, partition), width
            )
        advice, keys = _advice(workspace, partition)
        # The keys give way first, and then the sentence's last span.
        choices = [[*advice, Styled("   "), *keys], advice]
        choices += [[*advice[:-1], Styled(".")]] if advice[-1].text.startswith(" and") else []
        return next((line for line in choices if width_of(line) <= width), advice)


def _waiting(workspace: Workspace) -> tuple[Line, Line]:
    browse = [Styled("The exported graph is open:  ", "muted")]
    browse += hints_line([("/", "search"), ("z", "fold"), ("e", "export")])
    if workspace.view_only:
        return [
            Styled("View only: nothing from the file is run, so there is no partition.")
        ], browse
    if workspace.failure and (stopped := workspace.session.stopped()) and stopped.failure:
        keys = hints_line([("a", "find a way past"), ("[ ]", "stages so far"), ("t", "trace")])
        return [
            Styled("No partition. ", "bold bad"),
            Styled(failure_sentence(stopped.failure)),
        ], keys
    if workspace.failure:
        return [Styled("No partition. ", "bold bad"), Styled(workspace.failure)], browse
    if workspace.partition:
        old = [Styled("The graph below is from before the change.  ", "muted")]
        return [Styled("Working out the new partition…")], old + hints_line([("u", "undo")])
    return [Styled("Lowering the model to find its partition…")], browse


def _figures(workspace: Workspace, partition: Partition) -> Line:
    summary, cost = partition.summary, workspace.cost
    assert cost is not None
    parts = [
        [Styled(plural(summary.engines, "engine"), "bold", "screen.engines")],
        [Styled(percent(summary.in_tensorrt, summary.nodes), "bold"), Styled(" of nodes", "muted")],
        [Styled(percent(cost.flops_in_tensorrt, cost.flops), "bold"), Styled(" of FLOPs", "muted")],
    ]
    if workspace.precision and not workspace.precision.is_plain:
        parts.append(_low_share(workspace.precision, partition.settings.precision))
    if cost.crossing_tensors:
        parts.append([Styled(scaled(cost.crossing_bytes, "B"), "bold"), Styled(" cross", "muted")])
    return joined(parts)


def _low_share(use: PrecisionUse, asked_for: str) -> Line:
    """The share of the FLOPs in the main dtype besides fp32."""
    dtype = next((dtype for dtype in use.shares if dtype != FP32), asked_for)
    share, action = percent(use.shares.get(dtype, 0), 1), "screen.precision"
    return [Styled(share, "bold", action), Styled(f" {dtype} (%)", "muted", action)]


def _states(workspace: Workspace, partition: Partition) -> Counter[str]:
    return Counter(workspace.engine_state(block.name) for block in partition.engines)


def _engine_states(workspace: Workspace, partition: Partition) -> Line:
    counts = _states(workspace, partition)
    return [
        Styled(f" {look.glyph} {counts[state]} {look.word}", look.role, "screen.engines")
        for state, look in ENGINE_STATES.items()
        if counts[state] and state != "unbuilt"
    ]


def _advice(workspace: Workspace, partition: Partition) -> tuple[Line, Line]:
    """A sentence, and the keys that act on it."""
    first, states = Styled("First: ", "bold key"), _states(workspace, partition)
    if states["failed"]:
        text = f"{plural(states['failed'], 'engine')} failed to build. B finds the node at fault."
        return [first, Styled(text)], hints_line([("E", "log")])
    if workspace.blockers is None:
        return [first, Styled("ranking the blockers…", "muted")], []
    if workspace.blockers:
        blocker = workspace.blockers[0]
        look, action = REASONS[blocker.reason.code], f"screen.fallback({blocker.nodes[0]!r})"
        line = [first, Styled(blocker.subject, f"bold {look.role}", action)]
        why = look.word if len(blocker.ops) == 1 else "only together"
        engines, _, rest = blocker.outcome.partition(" and ")
        line += [Styled(f" ({why})", look.role, action), Styled(f". Without {blocker.pronoun}, ")]
        line += [Styled(engines), Styled(f" and {rest}.") if rest else Styled(".")]
        return line, hints_line([("n", "next fallback"), ("a", "advice")])
    if partition.has_stranded:
        text = "every node is supported, but too few for an engine."
        return [first, Styled(text)], hints_line([("-", "lower the block size")])
    if not partition.blocks:
        return [Styled("The lowered graph has no operators: there is nothing to compile.")], []
    keys = (
        [("v", "verify"), ("P", "profile")]
        if states["built"]
        else [("b", "build"), ("v", "verify")]
    )
    return [Styled("✓ Nothing falls back to PyTorch.", "good")], hints_line(keys)
