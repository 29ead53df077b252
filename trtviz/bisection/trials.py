"""The search's questions, and their answers."""

import math
from typing import Literal, NamedTuple

from compiler.base.text import listed, plural
from compiler.protocol.bisecting import Finding, Probe, error_text

Purpose = Literal["check", "passes", "search", "confirm", "values", "cure", "trim"]
Mark = Literal["good", "bad"]
TrialVerdict = Literal["good", "bad", "other"]
"""``other`` is a failure, but not the one that is being searched for."""


class Question(NamedTuple):
    probe: Probe
    purpose: Purpose
    suspects: tuple[str, ...] = ()
    """The nodes that are still under suspicion."""
    sought: Finding | None = None
    """The failure that makes the trial bad; None if any does."""
    fresh: bool = False
    """Whether engines must be built anew, though the cache has them."""
    dropped: tuple[str, ...] = ()
    """What this trial takes out of a fix that works."""

    def __str__(self) -> str:
        probe, nodes = self.probe, self.probe.nodes
        if probe.kind == "passes":
            return "the lowering passes"
        if self.dropped:
            return f"the fix without {listed(self.dropped, 2)}"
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

    def row(self) -> tuple[str, str, str, str]:
        """Its purpose, its verdict, what was tried, and what came of it."""
        question, finding = self.question, self.finding
        outcome = finding.pass_name or finding.fault or ""
        if finding.error is not None:
            outcome = "error " * math.isfinite(finding.error) + error_text(finding.error)
        verdict: str = "" if question.probe.kind == "values" else self.verdict
        if self.mark:
            verdict += "*"
        return question.purpose, verdict, str(question), outcome

    @property
    def builds(self) -> bool:
        probe = self.question.probe
        return probe.kind == "model" or (probe.kind == "nodes" and bool(probe.nodes))
