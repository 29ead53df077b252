"""What lies behind a failure: a pass, a fusion, rounding, or some nodes."""

from functools import partial

from compiler.base.searching import Asking
from compiler.graph.bodies import FORMS
from compiler.protocol.bisecting import Finding, Probe
from trtviz.bisection.asking import Asker, Explanation, in_order, trial_of
from trtviz.bisection.fusion import wrong_fusion
from trtviz.bisection.layout import Draft
from trtviz.bisection.rounding import RoundingSearch
from trtviz.bisection.strategies import STRATEGIES, CulpritGroup, Nodes
from trtviz.bisection.trials import Question


class Explainer:
    def __init__(self, asker: Asker) -> None:
        self.asker, self.plan, self.known = asker, asker.plan, asker.known
        self._rounding = RoundingSearch(asker)

    def explain(self, draft: Draft, opening: Probe, failure: Finding) -> Asking[Explanation]:
        """``opening`` is the probe that failed, and ``draft`` the fix that it had."""
        passes = yield from self._check_passes(opening, failure)
        if passes.pass_name:
            rewritten = CulpritGroup(passes.named, passes.named)
            return Explanation(failure, (rewritten,) if passes.named else (), passes)
        if failure.named:
            named = failure.named[: None if self._finds_all else 1]
            return Explanation(failure, tuple(CulpritGroup((n,), (n,)) for n in named))
        failure = failure._replace(cause=passes.cause)
        self.known.intermittent |= passes.is_unsteady
        if failure.cause in ("rounding", "ties"):
            return (yield from self._explain_rounding(draft, opening, failure))
        is_tensorrts = failure.cause == "tensorrt"
        if is_tensorrts and (found := (yield from wrong_fusion(self.asker, draft, failure))):
            return found
        was_steady = not self.known.intermittent
        groups = yield from self._locate(opening, failure)
        if was_steady and self.known.intermittent:
            self.asker.forget_passes()
            groups = yield from self._locate(opening, failure)
        if self.known.intermittent:  # then the emulator may have passed by luck
            return Explanation(failure._replace(cause=None), groups)
        return Explanation(failure, groups, nature="kernel" if is_tensorrts else "")

    @property
    def _finds_all(self) -> bool:
        return self.plan.find_all and not self.asker.is_fixing

    def _check_passes(self, opening: Probe, failure: Finding) -> Asking[Finding]:
        """The finding names the pass that is at fault, or else the cause, if that can be told."""
        if failure.pass_name or failure.phase != "run":
            return failure
        # A cause is of the whole model's outputs, as trtviz itself judges them every time.
        is_plain = opening.kind == "model" and not (self.plan.check or self.known.intermittent)
        probe = Probe("passes", fix=opening.fix, asks_cause=is_plain and bool(failure.outputs))
        return (yield from self.asker.once(Question(probe, self.asker.purpose("passes")))).finding

    def _explain_rounding(
        self, draft: Draft, opening: Probe, failure: Finding
    ) -> Asking[Explanation]:
        cure, source = yield from self._rounding.cure(draft, failure)
        if not source:
            return Explanation(failure, nature="spread", cure=cure)
        pool = () if self.asker.is_fixing else in_order(failure, source)
        fails = partial(self.asker.fails, opening.fix, failure)
        group = (yield from STRATEGIES[self.plan.strategy](pool, fails)) if pool else None
        return Explanation(failure, (group,) if group else (), nature="amplified", cure=cure)

    def _locate(self, opening: Probe, failure: Finding) -> Asking[tuple[CulpritGroup, ...]]:
        asker, repeats = self.asker, self.plan.repeats
        fails = partial(asker.fails, opening.fix, failure)
        rest, groups = in_order(failure), list[CulpritGroup]()
        pool: Nodes = failure.nodes or rest
        while pool and (group := (yield from STRATEGIES[self.plan.strategy](pool, fails))):
            is_first = group.subgraph == rest[:1] and not groups
            if is_first and (yield from self._fails_anyway(opening, failure)):
                return ()
            times = 0 if asker.is_fixing else (repeats - 1) * min(len(group.culprits), 2)
            yield from asker.confirm(trial_of(group.subgraph, opening.fix, failure), failure, times)
            groups.append(group)
            settled = (*group.culprits, *_around_culprits(failure, group))
            pool = rest = tuple(name for name in rest if name not in settled)
            if not (self._finds_all and rest and (yield from fails(rest, rest))):
                break
        if not groups:
            yield from asker.confirm(opening, failure, 2 * (repeats - 1))
        place = {name: index for index, name in enumerate(in_order(failure))}
        return tuple(sorted(groups, key=lambda group: place.get(group.culprits[0], 0)))

    def _fails_anyway(self, opening: Probe, failure: Finding) -> Asking[bool]:
        """If every trial is bad, a search ends at the first node, which is then innocent."""
        probe, purpose = trial_of((), opening.fix, failure), self.asker.purpose("search")
        return (yield from self.asker.ask(Question(probe, purpose, (), failure))).verdict == "bad"


def _around_culprits(failure: Finding, group: CulpritGroup) -> Nodes:
    """The branches and loops that a culprit may be within, which would fail on its account."""
    holders = {s.holder for s in failure.suspects if s.name in group.culprits} - {""}
    return (*holders, *(s.name for s in failure.suspects if s.holder in holders and s.op in FORMS))
