"""Growing a fix until the whole model passes, trimming it, and trying it on the other inputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from compiler.base.searching import Asking
from compiler.protocol.bisecting import Finding, Probe
from trtviz.bisection.asking import Asker, Explanation, failure_of, in_order
from trtviz.bisection.explaining import Explainer
from trtviz.bisection.layout import Draft, Part
from trtviz.bisection.strategies import CulpritGroup, smallest
from trtviz.bisection.trials import Question, Trial

BUILDER_FAULTS = ("build", "crash", "hang")
IN_PYTORCH = ("exclude_nodes", "unbuildable_nodes")
ALIKE = 3
"""After this many culprits of one op, the fix tries all its nodes at once."""


class Curer:
    def __init__(self, asker: Asker, explainer: Explainer) -> None:
        self.asker, self.explainer = asker, explainer
        self.known, self.layout = asker.known, asker.layout
        self._settled: set[Part] = set()
        """Parts that are known to be needed, which trimming leaves alone."""
        self._passing = Draft()
        self._has_others = self.known.first.failure.has_others
        self._culprit_ops = Counter[tuple[bool, str]]()

    def cure(self, explanation: Explanation) -> Asking[None]:
        """A batch on which the fix fails joins those that are searched, and the fix grows again."""
        draft = Draft()
        while draft := (yield from self._grow(draft, explanation)):
            draft = yield from self._trim(draft)
            if not (yield from self._fails_elsewhere()):
                return
            trial = yield from self.asker.whole(draft)
            if trial.verdict == "good":  # so the failure does not repeat, and cannot be searched
                return
            explanation = yield from self._explain(draft, trial)

    def _grow(self, draft: Draft, explanation: Explanation) -> Asking[Draft]:
        """Fix the culprits, then whatever still fails. Empty if the model never passes."""
        stated = self.layout.stated
        while True:
            self._settled.update(explanation.cure)
            parts = explanation.cure or (yield from self._parts(draft, explanation))
            if stated(grown := _joined(draft, parts)) == stated(draft):
                return ()
            trial = yield from self.asker.whole(draft := grown)
            for guess in () if explanation.cure else (self._beyond_range, self._likes):
                wider = _joined(draft, guess(parts, explanation.failure, trial.finding))
                if trial.verdict == "bad" and stated(wider) != stated(draft):
                    trial = yield from self.asker.whole(draft := wider)
            if trial.verdict == "good":
                self._accept(draft, trial)
                return draft
            explanation = yield from self._explain(draft, trial)

    def _explain(self, draft: Draft, trial: Trial) -> Asking[Explanation]:
        if trial.finding.inputs in self.asker.batches:  # trials of some nodes run on the first
            self.asker.batches = tuple(dict.fromkeys((trial.finding.inputs, *self.asker.batches)))
        found = yield from self.explainer.explain(draft, trial.question.probe, failure_of(trial))
        if _kind(found) not in map(_kind, (self.known.first, *self.known.later)):
            self.known.later.append(found)
        return found

    def _parts(self, draft: Draft, explanation: Explanation) -> Asking[Draft]:
        failure, blamed = explanation.failure, explanation.blamed
        if blamed:
            return (Part("skip_passes", (blamed.pass_name,)),) if blamed.skippable else ()
        if failure.named:
            return _in_pytorch(failure, failure.named)
        parts, ops = Draft(), self._culprit_ops
        for group in explanation.groups:
            in_fp32 = yield from self._in_fp32(draft, failure, group)
            by_fp32 = bool(in_fp32)  # each kind of fix has its own count
            ops.update((by_fp32, s.op) for s in failure.suspects if s.name == group.culprits[-1])
            alike = [s for s in failure.suspects if ops[by_fp32, s.op] >= ALIKE]
            if in_fp32:
                parts += (*in_fp32, *self._by_repeats(failure, [s.name for s in alike if s.low]))
            else:
                parts += _in_pytorch(failure, (*group.culprits, *(s.name for s in alike)))
        return parts

    def _in_fp32(self, draft: Draft, failure: Finding, group: CulpritGroup) -> Asking[Draft]:
        """The fix that costs no engine, if it works on the failing subgraph."""
        low = _low(failure)
        failing = map(self.layout.with_inner, (*group.culprits, *group.subgraph))
        names = [name for name in dict.fromkeys(chain.from_iterable(failing)) if name in low]
        if not (parts := self._by_repeats(failure, names)):
            return ()
        tried = self.layout.stated(_joined(draft, parts))
        still = yield from self.asker.fails(tried, failure, group.subgraph, group.subgraph)
        return () if still else parts

    def _beyond_range(self, parts: Draft, failure: Finding, latest: Finding) -> Draft:
        """An overflow runs on through several nodes, and recurs in each layer. Try them all."""
        if not any(part.setting == "fp32_nodes" for part in parts):
            return ()
        cured = [name for part in parts if part.setting == "fp32_nodes" for name in part.names]
        beyond = [suspect.name for suspect in latest.suspects if suspect.out_of_range]
        return self._by_repeats(failure, [*cured, *beyond])

    def _likes(self, parts: Draft, failure: Finding, latest: Finding) -> Draft:
        """The same failure may come from the culprit's like in another repeat of its module."""
        if not latest.repeats(failure):
            return ()
        suspects, low = set(in_order(failure)), _low(failure)
        return tuple(
            Part(setting, tuple(n for n in self.layout.likes(names[0]) if n in allowed))
            for setting, names in parts
            if names[0] in (allowed := low if setting == "fp32_nodes" else suspects)
        )

    def _by_repeats(self, failure: Finding, names: Sequence[str]) -> Draft:
        """These nodes in fp32. Those that recur in a module's repeats bring all their likes."""
        parts, low, named = [], _low(failure), set(names)
        for name in names:
            likes = tuple(like for like in self.layout.likes(name) if like in low)
            recurs = self.layout.count_modules(named.intersection(likes)) > 1
            parts.append(Part("fp32_nodes", likes if recurs else (name,)))
        return _joined((), parts)

    def _trim(self, draft: Draft) -> Asking[Draft]:
        """Part by part. Each node in PyTorch may cost an engine, so those then go one by one."""
        draft = yield from self._drop_parts(draft)
        apart = _joined((), (single for part in draft for single in self._apart(part)))
        if apart != draft:
            self._settled.update(part for part in draft if part.setting not in IN_PYTORCH)
            draft = yield from self._drop_parts(apart)
        self._settled.update(draft)
        return draft

    def _apart(self, part: Part) -> Iterable[Part]:
        if part.setting not in IN_PYTORCH:
            return [part]
        return (Part(part.setting, (name,)) for name in part.names)

    def _drop_parts(self, draft: Draft) -> Asking[Draft]:
        def with_only(kept: list[Part]) -> Draft:
            wanted = self._settled.union(kept)
            return tuple(part for part in draft if part in wanted)

        self._passing = draft
        doubtful = [part for part in draft if part not in self._settled]
        return with_only((yield from smallest(doubtful, lambda kept: self._fixes(with_only(kept)))))

    def _fixes(self, draft: Draft) -> Asking[bool]:
        known, layout = self.known, self.layout
        fix = layout.stated(draft)
        if set(fix) == set(known.fix):
            self._passing = draft
            return True
        probe = Probe("model", fix=fix)
        if known.first.failure.fault == "accuracy":  # most fail, and then need no build
            probe = probe._replace(phases=("run", "build"))
        dropped = tuple(part for part in self._passing if part not in draft)
        question = Question(probe, "trim", title=f"the fix without {layout.title(dropped)}")
        trial = yield from self.asker.ask(question)
        if trial.verdict == "good":
            self._accept(draft, trial)
        return trial.verdict == "good"

    def _accept(self, draft: Draft, trial: Trial) -> None:
        self._passing, self._has_others = draft, self._has_others or trial.finding.has_others
        self.known.fix, self.known.passing = self.layout.stated(draft), trial.finding

    def _fails_elsewhere(self) -> Asking[bool]:
        """Tries the batches that the search has not seen. True if one is to be searched next."""
        asker, known = self.asker, self.known
        assert known.passing is not None
        if asker.plan.check or not self._has_others:
            known.unseen = 0
            return False
        asker.batches = asker.batches or (known.passing.inputs or known.first.failure.inputs,)
        question = Question(Probe("rest", fix=known.fix), "unseen")
        trial = yield from asker.once(question)
        if trial.verdict == "good":
            known.unseen = trial.finding.unseen
            return False
        known.refuted, known.fix, known.passing = (known.fix, trial.finding), (), None
        asker.batches = (trial.finding.inputs, *asker.batches)
        return bool(trial.finding.inputs)


def _kind(explanation: Explanation) -> object:
    is_rounding = explanation.nature in ("spread", "amplified")
    return explanation.failure.fault, is_rounding or explanation.nature


def _low(failure: Finding) -> set[str]:
    return {suspect.name for suspect in failure.suspects if suspect.low}


def _in_pytorch(failure: Finding, names: Iterable[str]) -> Draft:
    unbuildable = failure.fault in BUILDER_FAULTS and failure.phase == "build"
    return tuple(Part("unbuildable_nodes" if unbuildable else "exclude_nodes", (n,)) for n in names)


def _joined(draft: Draft, more: Iterable[Part]) -> Draft:
    return tuple(dict.fromkeys((*draft, *more)))
