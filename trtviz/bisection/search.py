"""From a failure to its culprits and a fix.

The search is a generator that yields questions and is sent trials. It is a pure function of those
trials, so replaying a log of them is all that going back, marking and resuming need.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from compiler.base.errors import InputError, did_you_mean
from compiler.protocol.bisecting import Finding, Fix, FixEntry, NodeError, Probe
from trtviz.bisection.strategies import STRATEGIES, Asking, CulpritGroup, Nodes, smallest
from trtviz.bisection.trials import Purpose, Question, Trial

PATIENCE = 8
"""Once a fault is known to come and go, a trial is good only if it passes this often in a row."""
BUILDER_FAULTS = ("build", "crash", "hang")
ALIKE = 3
"""After this many culprits of one op, the fix tries all its nodes at once."""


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


@dataclass
class Conclusion:
    """What is known so far."""

    first: Finding = field(default_factory=Finding)
    """How the model, or the scope, fared before any fix."""
    blamed: Finding | None = None
    """The finding that names a pass, if one is at fault."""
    groups: list[CulpritGroup] = field(default_factory=list)
    intermittent: bool = False
    values: tuple[NodeError, ...] = ()
    fix: Fix = ()
    passing: Finding | None = None
    """The whole model's passing run with the fix; None if there is no fix."""
    later_faults: list[Finding] = field(default_factory=list)
    """Failures of other kinds, which showed once the first was fixed."""


class Search:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.known = plan, Conclusion()
        self._answers: dict[tuple[Probe, object], Trial] = {}
        self._fixing = False

    def run(self) -> Asking[None]:
        known, scope = self.known, self.plan.scope
        opening = Probe("model" if scope is None else "nodes", scope or (), survey=True)
        known.first = failure = yield from self._open(opening)
        if failure.fault is None:
            return
        known.blamed, known.groups = yield from self._diagnose(opening, failure, self.plan.find_all)
        if failure.fault == "accuracy" and known.groups and not known.blamed:
            nodes = _in_order(failure, (name for g in known.groups for name in g.subgraph))
            known.values = (yield Question(Probe("values", nodes), "values", nodes)).finding.values
        self._fixing = True
        yield from self._grow_fix(failure)
        yield from smallest(known.fix, self._fixes)

    def _open(self, probe: Probe) -> Asking[Finding]:
        """A failure is tried twice, and a pass ``repeats`` times, to see if it comes and goes."""
        trial: Trial = yield Question(probe, "check", probe.nodes)
        if trial.verdict == "bad":
            failure = _failure(trial)
            if not (failure.named or failure.pass_name):
                yield from self._confirm(probe, trial, failure, min(self.plan.repeats - 1, 1))
            return failure
        for _ in range(0 if trial.mark else self.plan.repeats - 1):
            trial = yield Question(probe, "check", probe.nodes, fresh=True)
            if trial.verdict == "bad":
                self.known.intermittent = trial.mark is None
                return _failure(trial)
        return trial.finding._replace(fault=None)

    def _diagnose(
        self, opening: Probe, failure: Finding, find_all: bool
    ) -> Asking[tuple[Finding | None, list[CulpritGroup]]]:
        blamed = failure if failure.pass_name else None
        if not blamed and failure.phase == "run":
            trial = yield Question(Probe("passes", fix=opening.fix), self._purpose("passes"))
            blamed = trial.finding if trial.finding.pass_name and trial.mark != "good" else None
        if blamed:
            return blamed, [CulpritGroup(blamed.named, blamed.named)] if blamed.named else []
        if failure.named:
            return None, [
                CulpritGroup((n,), (n,)) for n in failure.named[: None if find_all else 1]
            ]
        was_steady = not self.known.intermittent
        groups = yield from self._locate(opening, failure, find_all)
        if was_steady and self.known.intermittent:  # so no trial that passed can be trusted
            self._answers = {key: t for key, t in self._answers.items() if _is_final(t)}
            groups = yield from self._locate(opening, failure, find_all)
        return None, groups

    def _locate(
        self, opening: Probe, failure: Finding, find_all: bool
    ) -> Asking[list[CulpritGroup]]:
        fails = partial(self._fails, opening.fix, failure)
        rest, groups = _in_order(failure), list[CulpritGroup]()
        pool = failure.nodes or rest
        while pool and (group := (yield from STRATEGIES[self.plan.strategy](pool, fails))):
            if group.subgraph == rest[:1] and not groups and (yield from self._fails_anyway(fails)):
                return []
            probe = _trial_of(group.subgraph, opening.fix, failure)
            times = (self.plan.repeats - 1) * (1 if len(group.culprits) == 1 else 2)
            trial = self._answers.get((probe, _kind(failure)))
            yield from self._confirm(probe, trial, failure, 0 if self._fixing else times)
            groups.append(group)
            pool = rest = tuple(name for name in rest if name not in group.culprits)
            if not (find_all and rest and (yield from fails(rest, rest))):
                break
        if not groups:
            yield from self._confirm(opening, None, failure, 2 * (self.plan.repeats - 1))
        place = {name: index for index, name in enumerate(_in_order(failure))}
        return sorted(groups, key=lambda group: place.get(group.culprits[0], 0))

    def _fails_anyway(self, fails: "partial[Asking[Nodes]]") -> Asking[bool]:
        """If every trial is bad, a search ends at the first node, which is then innocent."""
        probe = _trial_of((), *fails.args)
        trial = yield from self._ask(Question(probe, self._purpose("search"), (), fails.args[1]))
        return trial.verdict == "bad"

    def _fails(
        self, fix: Fix, failure: Finding, nodes: Nodes, suspects: Nodes, joined: bool = False
    ) -> Asking[Nodes]:
        probe = _trial_of(nodes, fix, failure)._replace(within=suspects if joined else ())
        trial = yield from self._ask(Question(probe, self._purpose("search"), suspects, failure))
        if trial.verdict != "bad":
            return ()
        return (joined and trial.finding.nodes) or nodes

    def _ask(self, question: Question) -> Asking[Trial]:
        key = question.probe, _kind(question.sought)
        if key not in self._answers:
            for _ in range(PATIENCE if self.known.intermittent else 1):
                trial = self._answers[key] = yield question._replace(fresh=self.known.intermittent)
                if _is_final(trial):
                    break
        return self._answers[key]

    def _confirm(
        self, probe: Probe, first: Trial | None, failure: Finding, times: int
    ) -> Asking[None]:
        """Repeat a bad trial, unless it was the user who called it bad."""
        for _ in range(0 if first and first.mark else times):
            if self.known.intermittent:
                return
            again = probe._replace(survey=False)
            trial = yield Question(again, self._purpose("confirm"), probe.nodes, failure, True)
            self.known.intermittent = trial.verdict != "bad"

    def _grow_fix(self, failure: Finding) -> Asking[None]:
        """Fix the culprits, then whatever still fails, until the whole model passes."""
        known, fix, ops = self.known, Fix(), Counter[tuple[bool, str]]()
        blamed, groups = known.blamed, known.groups
        while True:
            grown = _joined(fix, (yield from self._fix_entries(fix, failure, blamed, groups, ops)))
            if grown == fix:
                return
            trial = yield from self._whole(fix := grown)
            if trial.verdict == "bad" and (guess := _with_ranges(fix, trial.finding)) != fix:
                trial = yield from self._whole(fix := guess)
            if trial.verdict == "good":
                known.fix, known.passing = fix, trial.finding
                return
            failure = _failure(trial)
            if failure.fault not in [f.fault for f in (known.first, *known.later_faults)]:
                known.later_faults.append(failure)
            blamed, groups = yield from self._diagnose(trial.question.probe, failure, False)

    def _fix_entries(
        self,
        fix: Fix,
        failure: Finding,
        blamed: Finding | None,
        groups: list[CulpritGroup],
        ops: Counter[tuple[bool, str]],
    ) -> Asking[list[FixEntry]]:
        if blamed:
            return [FixEntry("skip_passes", blamed.pass_name)] if blamed.skippable else []
        if failure.named:
            return _in_pytorch(failure, failure.named)
        entries: list[FixEntry] = []
        for group in groups:
            in_fp32 = yield from self._in_fp32(fix, failure, group)
            by_fp32 = bool(in_fp32)  # each kind of fix has its own count
            ops.update((by_fp32, s.op) for s in failure.suspects if s.name == group.culprits[-1])
            alike = [s for s in failure.suspects if ops[by_fp32, s.op] >= ALIKE]
            if in_fp32:
                entries += [*in_fp32, *(FixEntry("fp32_nodes", s.name) for s in alike if s.low)]
            else:
                entries += _in_pytorch(failure, (*group.culprits, *(s.name for s in alike)))
        return entries

    def _in_fp32(self, fix: Fix, failure: Finding, group: CulpritGroup) -> Asking[list[FixEntry]]:
        """The fix that costs no engine, if it works on the failing subgraph."""
        low = {suspect.name for suspect in failure.suspects if suspect.low}
        names = dict.fromkeys((*group.culprits, *group.subgraph))
        entries = [FixEntry("fp32_nodes", name) for name in names if name in low]
        if not entries:
            return []
        tried = _joined(fix, entries)
        still = yield from self._fails(tried, failure, group.subgraph, group.subgraph)
        return [] if still else entries

    def _fixes(self, fix: list[FixEntry]) -> Asking[bool]:
        dropped = tuple(entry.name for entry in self.known.fix if entry not in fix)
        trial = yield from self._whole(tuple(fix), dropped)
        if trial.verdict == "good":
            self.known.fix, self.known.passing = tuple(fix), trial.finding
        return trial.verdict == "good"

    def _whole(self, fix: Fix, dropped: Nodes = ()) -> Asking[Trial]:
        probe = Probe("model", fix=fix, survey=not dropped)
        if dropped and self.known.first.fault == "accuracy":  # most fail, and then need no build
            probe = probe._replace(phases=("run", "build"))
        return (
            yield from self._ask(Question(probe, "trim" if dropped else "cure", dropped=dropped))
        )

    def _purpose(self, purpose: Purpose) -> Purpose:
        return "cure" if self._fixing else purpose


def _trial_of(nodes: Nodes, fix: Fix, failure: Finding) -> Probe:
    """Only the phase that failed is tried, unless a script is the judge."""
    probe = Probe("nodes", nodes, fix)
    return probe if failure.symptom == "judged" else probe._replace(phases=(failure.phase,))


def _failure(trial: Trial) -> Finding:
    if trial.finding.fault:
        return trial.finding
    return trial.finding._replace(fault="accuracy", message="You marked the results as bad.")


def _is_final(trial: Trial) -> bool:
    return trial.verdict == "bad" or trial.mark is not None


def _kind(failure: Finding | None) -> object:
    return failure and (failure.fault, failure.symptom)


def _in_order(failure: Finding, names: Iterable[str] | None = None) -> Nodes:
    wanted = None if names is None else set(names)
    return tuple(s.name for s in failure.suspects if wanted is None or s.name in wanted)


def _in_pytorch(failure: Finding, names: Iterable[str]) -> list[FixEntry]:
    unbuildable = failure.fault in BUILDER_FAULTS and failure.phase == "build"
    return [FixEntry("unbuildable_nodes" if unbuildable else "exclude_nodes", n) for n in names]


def _with_ranges(fix: Fix, failure: Finding) -> Fix:
    """An overflow runs on through several nodes, and recurs in each layer. Guess at them all."""
    if not any(entry.setting == "fp32_nodes" for entry in fix):
        return fix
    return _joined(
        fix, [FixEntry("fp32_nodes", s.name) for s in failure.suspects if s.out_of_range]
    )


def _joined(fix: Fix, more: Iterable[FixEntry]) -> Fix:
    return tuple(dict.fromkeys((*fix, *more)))
