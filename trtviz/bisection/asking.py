"""What all parts of a search share: its plan, its conclusions, and how it asks for a trial."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.base.searching import Asking
from compiler.protocol.bisecting import Finding, Fix, NodeError, Probe
from trtviz.bisection.layout import Draft, Layout
from trtviz.bisection.strategies import STRATEGIES, CulpritGroup, Nodes
from trtviz.bisection.trials import Purpose, Question, Trial

PATIENCE = 8
"""Once a fault is known to come and go, a trial is good only if it passes this often in a row."""
Nature = Literal["", "fusion", "kernel", "spread", "amplified"]
"""Only the real engine is wrong, and a barrier does or does not cure it; or the cause is rounding,
which is or is not spread over the model."""


@dataclass(frozen=True)
class Plan:
    strategy: str = "binary"
    find_all: bool = False
    scope: Nodes | None = None
    repeats: int = 3
    """How often a healthy model must pass, and a culprit fail."""
    check: str = ""
    """A shell command that judges each trial."""

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            choices, hint = ", ".join(STRATEGIES), did_you_mean(self.strategy, STRATEGIES)
            raise InputError(f"strategy must be one of {choices}, not {self.strategy!r}.{hint}")
        if self.repeats < 1:
            raise InputError(f"repeats must be 1 or more, not {self.repeats}.")


class Explanation(NamedTuple):
    """What lies behind one failure."""

    failure: Finding
    groups: tuple[CulpritGroup, ...] = ()
    blamed: Finding | None = None
    """The finding that names a pass, if one is at fault."""
    nature: Nature = ""
    cure: Draft = ()
    """What was seen to put it right, with nothing to spare."""


@dataclass
class Conclusion:
    """What is known so far."""

    first: Explanation = field(default_factory=lambda: Explanation(Finding()))
    """How the model, or the scope, fared before any fix."""
    later: list[Explanation] = field(default_factory=list)
    """Failures of other kinds, which showed once the first was fixed."""
    intermittent: bool = False
    values: tuple[NodeError, ...] = ()
    fix: Fix = ()
    passing: Finding | None = None
    """The whole model's passing run with the fix; None if there is no fix."""
    unseen: int | None = None
    """On how many batches that the search did not see the fix passed; None until that is known."""
    refuted: tuple[Fix, Finding] | None = None
    """The latest fix that failed on such a batch, and how."""


class Asker:
    """Each method is a generator that yields questions, and is sent their trials."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        self.plan, self.layout, self.known = plan, layout, Conclusion()
        self.is_fixing = False
        self.batches: Nodes = ()
        """Those that a fix must pass, the latest first. With none, the oracle picks one."""
        self._answers: dict[tuple[Probe, object], Trial] = {}

    def once(self, question: Question) -> Asking[Trial]:
        batches = self.batches if question.probe.kind in ("model", "rest") else self.batches[:1]
        probe = question.probe._replace(batches=batches)
        trial: Trial = yield question._replace(probe=probe, fixed=self.layout.changed(probe.fix))
        return trial

    def ask(self, question: Question) -> Asking[Trial]:
        """As ``once``, but never the same twice, and with patience if the fault comes and goes."""
        key = self._key(question.probe, question.sought)
        if key not in self._answers:
            fresh = question.fresh or self.known.intermittent
            for _ in range(PATIENCE if self.known.intermittent else 1):
                trial = self._answers[key] = yield from self.once(question._replace(fresh=fresh))
                if _is_final(trial):
                    break
        return self._answers[key]

    def fails(
        self, fix: Fix, failure: Finding, nodes: Nodes, suspects: Nodes, joined: bool = False
    ) -> Asking[Nodes]:
        """With its first two arguments given, it is the strategies' ``Fails``."""
        probe = trial_of(nodes, fix, failure)._replace(within=suspects if joined else ())
        trial = yield from self.ask(Question(probe, self.purpose("search"), suspects, failure))
        if trial.verdict != "bad":
            return ()
        return (joined and trial.finding.nodes) or nodes

    def confirm(self, probe: Probe, failure: Finding, times: int) -> Asking[None]:
        """Repeat a bad trial, unless it was the user who called it bad."""
        first = self._answers.get(self._key(probe, failure))
        for _ in range(0 if first and first.mark else times):
            if self.known.intermittent:
                return
            again = probe._replace(survey=False)
            question = Question(again, self.purpose("confirm"), probe.nodes, failure, True)
            self.known.intermittent = (yield from self.once(question)).verdict != "bad"

    def whole(self, draft: Draft, fresh: bool = False) -> Asking[Trial]:
        """The whole model with a fix, just as it would ship."""
        probe = Probe("model", fix=self.layout.stated(draft), survey=True)
        return (yield from self.ask(Question(probe, "cure", fresh=fresh)))

    def runs_right(self, draft: Draft, purpose: Purpose, title: str) -> Asking[bool]:
        """Whether the whole model's results pass with a fix. The emulator builds nothing for it."""
        probe = Probe("model", fix=self.layout.stated(draft), phases=("run",))
        return (yield from self.ask(Question(probe, purpose, title=title))).verdict == "good"

    def forget_passes(self) -> None:
        """Once a fault is seen to come and go, no trial that passed can be trusted."""
        self._answers = {key: trial for key, trial in self._answers.items() if _is_final(trial)}

    def purpose(self, purpose: Purpose) -> Purpose:
        return "cure" if self.is_fixing else purpose

    def _key(self, probe: Probe, sought: Finding | None) -> tuple[Probe, object]:
        return probe._replace(batches=self.batches), sought and (sought.fault, sought.symptom)


def trial_of(nodes: Nodes, fix: Fix, failure: Finding) -> Probe:
    """Only the phase that failed is tried, unless a script is the judge."""
    probe = Probe("nodes", nodes, fix)
    return probe if failure.symptom == "judged" else probe._replace(phases=(failure.phase,))


def failure_of(trial: Trial) -> Finding:
    if trial.finding.fault:
        return trial.finding
    message = "You marked the results as bad."
    return trial.finding._replace(fault="accuracy", message=message, outputs=())


def in_order(failure: Finding, names: Iterable[str] | None = None) -> Nodes:
    """A failure's suspects, or those of them that are among ``names``."""
    wanted = None if names is None else set(names)
    return tuple(s.name for s in failure.suspects if wanted is None or s.name in wanted)


def _is_final(trial: Trial) -> bool:
    return trial.verdict == "bad" or trial.mark is not None
