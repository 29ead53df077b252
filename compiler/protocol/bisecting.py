"""What bisecting asks of the worker and what it is told, as plain data. No torch."""

import glob
import math
from typing import Any, Literal, NamedTuple

from compiler.protocol.results import Cause, Fault
from compiler.settings.options import Settings

LOSSY_PASSES = ("autocast", "clamp_fp16")
Phase = Literal["build", "run"]
Symptom = Literal["", "nonfinite", "rejected", "judged", "skipped"]
"""NaN or inf in an output; PyTorch refused the values; a ``--check`` script failed, or gave 125."""
FixSetting = Literal[
    "fp32_nodes", "fp32_modules", "barriers", "exclude_nodes", "unbuildable_nodes", "skip_passes"
]


class FixEntry(NamedTuple):
    """One entry added to one list of the settings."""

    setting: FixSetting
    name: str


Fix = tuple[FixEntry, ...]


class Probe(NamedTuple):
    """One experiment.

    ``model`` compiles the whole model as the settings say. ``nodes`` compiles only some nodes, and
    leaves the rest to PyTorch in the model's own precision. ``passes`` checks the lowering.
    ``values`` compares what some nodes give with what they should. ``rest`` runs the whole
    model on every batch of the set but ``batches``.
    """

    kind: Literal["model", "nodes", "passes", "values", "rest"]
    nodes: tuple[str, ...] = ()
    fix: Fix = ()
    phases: tuple[Phase, ...] = ("build", "run")
    """In this order, where the runner allows: the emulator can run what was never built."""
    within: tuple[str, ...] = ()
    """Those of these nodes that lie on a path between two of ``nodes`` are compiled too."""
    survey: bool = False
    """Whether the finding lists the suspects."""
    batches: tuple[str, ...] = ()
    """What it runs on, until one fails. With none, the first batch of the settings."""
    weighed: tuple[str, ...] = ()
    """If it names outputs, their noise is measured, and there is no verdict."""
    asks_cause: bool = False
    """Whether a probe of the passes, if none is wrong, also says why the model is."""


class Suspect(NamedTuple):
    name: str
    op: str
    low: bool = False
    """Autocast put it in low precision."""
    out_of_range: bool = False
    """It reads or gives values that its precision cannot hold."""
    holder: str = ""
    """The branch or loop of the model's own graph that it is within, if any."""


class Span(NamedTuple):
    """The range of a value's finite elements, and how many are not finite."""

    low: float = 0.0
    high: float = 0.0
    nonfinite: int = 0

    def __str__(self) -> str:
        odd = f"{self.nonfinite:,} NaN or inf" if self.nonfinite else ""
        finite = "" if math.isnan(self.low) else f"{self.low:.3g} to {self.high:.3g}"
        return ", ".join(filter(None, (odd, finite)))


class Sample(NamedTuple):
    place: tuple[int, ...]
    expected: float
    actual: float


class NodeError(NamedTuple):
    """Errors are the largest absolute difference, as a share of the size of the expected values."""

    name: str
    error: float
    """Against eager PyTorch, so with all that the node inherited."""
    own_error: float
    """Against PyTorch's result for the very inputs that the node was given."""
    passed: bool
    own_passed: bool
    expected: Span
    actual: Span
    samples: tuple[Sample, ...] = ()
    """The elements that are furthest off."""
    max_abs_error: float = 0.0
    problem: str = ""
    """As in a ``Comparison`` with eager PyTorch."""

    @property
    def remark(self) -> str:
        return "goes wrong here" if not self.own_passed else "" if self.passed else "inherited"

    def rows(self) -> list[tuple[str, str, str]]:
        """A table of the expected values beside the actual ones."""
        rows = [(str(list(place)), expected, actual) for place, expected, actual in self.samples]
        spans = zip(("least", "greatest", "NaN or inf"), self.expected, self.actual)
        rows += [row for row in spans if row[0] != "NaN or inf" or any(row[1:])]
        return [
            (self.name, "expected", "actual"),
            *((n, f"{e:.6g}", f"{a:.6g}") for n, e, a in rows),
        ]


class NodeErrors(NamedTuple):
    nodes: dict[str, NodeError]
    """In execution order."""
    runner: str

    @property
    def shares(self) -> dict[str, float]:
        """Each node's ``error``, which is inf where NaN or inf is out of place."""
        return {name: node.error for name, node in self.nodes.items()}


class Finding(NamedTuple):
    """How a probe ended."""

    fault: Fault | None = None
    message: str = ""
    phase: Phase = "run"
    symptom: Symptom = ""
    error: float | None = None
    """The largest absolute error in the model's outputs, if it ran to its end."""
    runner: str = ""
    engines: int = 0
    """How many the whole model has, with the probe's fix."""
    nodes: tuple[str, ...] = ()
    """The nodes of the engine that failed; else those that ``Probe.within`` led to."""
    named: tuple[str, ...] = ()
    """Nodes that are known to be at fault with no search."""
    pass_name: str = ""
    skippable: bool = False
    suspects: tuple[Suspect, ...] = ()
    values: tuple[NodeError, ...] = ()
    warning: str = ""
    """What puts the finding in doubt, such as inputs that are made up."""
    inputs: str = ""
    """The batch that it ran on."""
    why: str = ""
    """How near the outputs came to their limits, in a few words."""
    outputs: tuple[str, ...] = ()
    """The labels of the outputs that are wrong."""
    cause: Cause | None = None
    is_unsteady: bool = False
    """The model passed when it was run again to find the cause."""
    noise: float = 0.0
    """The mean square error of ``Probe.weighed``, in units of the tolerance."""
    has_others: bool = False
    """Whether the set has other batches. Only a survey finds that out."""
    unseen: int = 0
    """How many batches a probe of the ``rest`` ran."""

    def repeats(self, first: "Finding") -> bool:
        """Whether this is the failure that ``first`` was, and not another one."""
        if self.fault is None or self.symptom == "skipped":
            return False
        if first.symptom == "judged" or (first.fault, self.symptom) == ("accuracy", "rejected"):
            return True
        as_severe = first.symptom != "nonfinite" or self.symptom == "nonfinite"
        return self.fault == first.fault and as_severe


def with_fix(settings: Settings, fix: Fix) -> Settings:
    changes: dict[str, Any] = {}
    for setting, name in fix:
        entry = glob.escape(name) if setting == "fp32_nodes" else name
        changes.setdefault(setting, list(getattr(settings, setting))).append(entry)
    if changes.keys() & {"exclude_nodes", "unbuildable_nodes"}:
        changes["require_full_compilation"] = False
    return settings.replace(**changes) if changes else settings


def in_own_precision(settings: Settings) -> Settings:
    """Settings without autocast, which are the same for every choice of nodes to keep in fp32."""
    if settings.precision == "fp32":
        return settings
    settings = settings.replace(fp32_nodes=(), fp32_modules=())
    if not settings.abilities.has_observable_passes:
        return settings.replace(precision="fp32")
    # Not by asking for fp32: other passes may look at the precision, and the graphs would differ.
    return settings.replace(skip_passes=(*settings.skip_passes, *LOSSY_PASSES))


def finding_from(row: list[Any]) -> Finding:
    """The inverse of writing a finding as JSON, which turns every tuple into a list."""
    finding = Finding(*_tuples(row))
    return finding._replace(
        suspects=tuple(Suspect(*suspect) for suspect in finding.suspects),
        values=tuple(_with_records(NodeError(*error)) for error in finding.values),
    )


def _with_records(error: NodeError) -> NodeError:
    """The error with its plain tuples made into the records that they were."""
    return error._replace(
        expected=Span(*error.expected),
        actual=Span(*error.actual),
        samples=tuple(Sample(*sample) for sample in error.samples),
    )


def error_text(error: float) -> str:
    return "NaN or inf" if not math.isfinite(error) else f"{error:.2g}"


def _tuples(item: Any) -> Any:
    return tuple(map(_tuples, item)) if isinstance(item, list) else item
