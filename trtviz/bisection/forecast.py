"""Looking ahead, by replaying a search with made-up answers after the real ones."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from compiler.base.searching import Asking
from compiler.protocol.bisecting import Finding
from trtviz.bisection.search import Search
from trtviz.bisection.trials import Question, Trial

FURTHEST = 300
LIKELY_BAD = ("check", "search", "confirm", "trim")


class Forecast:
    """Of a search that has had ``trials``, and has not ended."""

    def __init__(self, begin: Callable[[], Search], trials: Sequence[Trial]) -> None:
        self._begin, self._trials = begin, trials
        failures = (trial.finding for trial in reversed(trials) if trial.finding.suspects)
        self._failure = next((f for f in failures if f.fault), None)

    def likeliest(self, count: int) -> list[Question]:
        """Up to ``count`` questions that may follow the next one, the nearest first."""
        found: dict[Question, None] = {}
        paths: list[tuple[bool, ...]] = [()]
        for path in paths:
            asked = self._after(path)
            verdicts = (self._is_likely_bad(asked), not self._is_likely_bad(asked)) if asked else ()
            for is_bad in verdicts:
                following = self._after((*path, is_bad))
                if following and following not in found:
                    found[following] = None
                    paths.append((*path, is_bad))
            if len(found) >= count:
                break
        return list(found)[:count]

    def seconds_left(self, seconds: Sequence[tuple[Question, float]]) -> float:
        """If each trial ends as most do, and takes as long as the ``seconds`` of its kind did."""
        kinds = {question.probe.kind for question, _ in seconds}
        usual = {kind: fmean(s for q, s in seconds if q.probe.kind == kind) for kind in kinds}
        other = usual.get("model") or fmean(usual.values())
        return sum(usual.get(question.probe.kind, other) for question in self._likely_rest())

    def _likely_rest(self) -> Iterator[Question]:
        questions, question = self._replayed()
        for _ in range(FURTHEST):
            if question is None:
                return
            yield question
            question = _send(questions, self._made_up(question, self._is_likely_bad(question)))

    def _after(self, verdicts: Sequence[bool]) -> Question | None:
        questions, question = self._replayed()
        for is_bad in verdicts:
            question = question and _send(questions, self._made_up(question, is_bad))
        return question

    def _replayed(self) -> tuple[Asking[None], Question | None]:
        questions = self._begin().run()
        question: Question | None = next(questions)
        for trial in self._trials:
            question = _send(questions, trial)
        return questions, question

    def _is_likely_bad(self, question: Question) -> bool:
        compiles = question.probe.kind == "model" or bool(question.probe.nodes)
        return self._failure is not None and compiles and question.purpose in LIKELY_BAD

    def _made_up(self, question: Question, is_bad: bool) -> Trial:
        if question.probe.weighed:
            return Trial(question, Finding(noise=len(question.probe.nodes)))
        if not (is_bad and question.has_verdict) or question.probe.kind == "passes":
            return Trial(question, Finding())
        return Trial(question, question.sought or self._failure or Finding("accuracy"))


def _send(questions: Asking[None], trial: Trial) -> Question | None:
    try:
        question: Question = questions.send(trial)
    except StopIteration:
        return None
    return question


def time_left(seconds: float) -> str:
    """Rounded up, since a search more often grows than shrinks."""
    if seconds < 55:
        return f"about {5 * (int(seconds) // 5 + 1)} s left"
    return f"about {int(seconds // 60) + 1} min left"
