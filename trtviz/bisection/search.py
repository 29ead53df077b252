"""From a failure to its culprits and a fix.

The search is a generator that yields questions and is sent trials. It is a pure function of those
trials, so replaying a log of them is all that going back, marking, resuming and looking ahead need.
"""

from compiler.base.searching import Asking
from compiler.protocol.bisecting import Finding, Probe
from trtviz.bisection.asking import Asker, Explanation, Plan, failure_of, in_order
from trtviz.bisection.curing import Curer
from trtviz.bisection.explaining import Explainer
from trtviz.bisection.layout import Layout
from trtviz.bisection.trials import Question

__all__ = ["Plan", "Search"]


class Search:
    def __init__(self, plan: Plan, layout: Layout | None = None) -> None:
        self.plan, self._asker = plan, Asker(plan, layout or Layout())
        self.known = self._asker.known

    def run(self) -> Asking[None]:
        asker, known, scope = self._asker, self.known, self.plan.scope
        opening = Probe("model" if scope is None else "nodes", scope or (), survey=True)
        known.first = Explanation(failure := (yield from self._open(opening)))
        if failure.fault is None:
            return
        explainer = Explainer(asker)
        known.first = first = yield from explainer.explain((), opening, failure)
        # Making a node an output, to see its values, would break the very fusion that is wrong.
        if failure.fault == "accuracy" and not first.blamed and first.nature != "fusion":
            yield from self._illustrate(first)
        asker.is_fixing = True
        yield from Curer(asker, explainer).cure(first)

    def _open(self, probe: Probe) -> Asking[Finding]:
        """A failure is tried twice, and a pass ``repeats`` times, to see if it comes and goes."""
        question = Question(probe, "check", probe.nodes)
        trial = yield from self._asker.once(question)
        if trial.verdict == "bad":
            failure = failure_of(trial)
            if not (failure.named or failure.pass_name or trial.mark):
                yield from self._asker.confirm(probe, failure, min(self.plan.repeats - 1, 1))
            return failure
        for _ in range(0 if trial.mark else self.plan.repeats - 1):
            trial = yield from self._asker.once(question._replace(fresh=True))
            if trial.verdict == "bad":
                self.known.intermittent = trial.mark is None
                return failure_of(trial)
        return trial.finding._replace(fault=None)

    def _illustrate(self, first: Explanation) -> Asking[None]:
        if nodes := in_order(first.failure, (name for g in first.groups for name in g.subgraph)):
            trial = yield from self._asker.once(Question(Probe("values", nodes), "values", nodes))
            self.known.values = trial.finding.values
