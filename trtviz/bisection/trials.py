"""The search's questions, and their answers."""

from typing import Literal, NamedTuple

from compiler.base.text import listed, plural
from compiler.protocol.bisecting import Finding, Probe
from compiler.protocol.results import Fault

Purpose = Literal[
    "check",
    "passes",
    "search",
    "barrier",
    "weigh",
    "confirm",
    "values",
    "cure",
    "trim",
    "unseen",
]
Mark = Literal["good", "bad"]
TrialVerdict = Literal["good", "bad", "other"]
"""``other`` is a failure, but not the one that is being searched for."""
FAILURES: dict[Fault, str] = {
    "convert": "conversion fails",
    "build": "the build fails",
    "crash": "crashes",
    "hang": "hangs",
    "run": "fails to run",
    "accuracy": "wrong results",
}
TITLES = {"passes": "the lowering passes", "rest": "the fix on the other inputs"}


class Question(NamedTuple):
    probe: Probe
    purpose: Purpose
    suspects: tuple[str, ...] = ()
    """The nodes that are still under suspicion."""
    sought: Finding | None = None
    """The failure that makes the trial bad; None if any does."""
    fresh: bool = False
    """Whether engines must be built anew, though the cache has them."""
    title: str = ""
    """What is tried, where the probe does not say it well."""
    fixed: tuple[str, ...] = ()
    """The nodes that the probe's fix changes."""

    @property
    def has_verdict(self) -> bool:
        """Other trials only measure."""
        return self.purpose not in ("values", "weigh")

    def __str__(self) -> str:
        probe, nodes = self.probe, self.probe.nodes
        if title := self.title or TITLES.get(probe.kind):
            return title
        if probe.kind == "model":
            changes = listed((entry.name for entry in probe.fix), 2)
            return f"a fix for {changes}" if changes else "the whole model"
        what = " with ".join(nodes) or "no node"
        if len(nodes) > 2 and not probe.within:
            what = f"{nodes[0]} to {nodes[-1]} ({plural(len(nodes), 'node')})"
        return f"{what}, with a fix" if probe.fix else what


class Trial(NamedTuple):
    question: Question
    finding: Finding
    mark: Mark | None = None
    """The user's word, which overrules the finding."""

    @property
    def verdict(self) -> TrialVerdict:
        if self.mark:
            return self.mark
        if self.finding.fault is None:
            return "good"
        sought = self.question.sought
        return "bad" if sought is None or self.finding.repeats(sought) else "other"

    @property
    def why(self) -> str:
        """What the verdict rests on, or what was measured."""
        kind, finding = self.question.probe.kind, self.finding
        if self.mark:
            return "your mark"
        if kind == "values":
            return ""
        if finding.pass_name:
            return f"{finding.pass_name} fails"
        if finding.is_unsteady:
            return "all right; now the model passes"
        if kind == "passes":
            return f"all right; cause: {finding.cause}" if finding.cause else "all right"
        why = finding.why or (FAILURES[finding.fault] if finding.fault else "builds")
        return f"another fault: {why}" if self.verdict == "other" and not finding.symptom else why

    def row(self) -> tuple[str, str, str, str]:
        """Its purpose, its verdict, what was tried, and why it has that verdict."""
        question = self.question
        verdict = f"{self.verdict}{'*' if self.mark else ''}" if question.has_verdict else ""
        return question.purpose, verdict, str(question), self.why

    @property
    def builds(self) -> bool:
        probe = self.question.probe
        return probe.kind == "model" or (probe.kind == "nodes" and bool(probe.nodes))
