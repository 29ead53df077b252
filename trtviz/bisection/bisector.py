"""One search that can be stepped, overruled, taken back, cancelled and resumed."""

import time
from collections.abc import Iterable

from compiler.base import cache
from compiler.base.errors import CheckFailed, InputError
from compiler.graph.snapshot import Snapshot
from compiler.partition.costs import CostModel
from compiler.protocol.bisecting import Finding
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.requests import StampImports
from compiler.pt2.joined_archive import require_a_graph
from compiler.settings.options import Settings
from trtviz.bisection.forecast import Forecast, time_left
from trtviz.bisection.journal import Journal, JournalEntry, entry_of
from trtviz.bisection.layout import Layout
from trtviz.bisection.oracle import Oracle
from trtviz.bisection.result import Bisection, summarise
from trtviz.bisection.search import Plan, Search
from trtviz.bisection.spares import ALONE_FAULTS, affordable_jobs
from trtviz.bisection.trials import Mark, Question, Trial
from trtviz.session.session import Session

WORTH_SPARES = 20.0
"""With fewer seconds left than this, further workers would start too late to help."""


class Bisector:
    """Only ``cancel`` may interrupt ``step`` and ``finish``, which wait for the worker."""

    def __init__(
        self,
        session: Session,
        settings: Settings | None = None,
        plan: Plan | None = None,
        *,
        resume: bool = False,
        jobs: int | None = None,
        progress: Progress = silent,
    ) -> None:
        """It lowers the model. With ``resume``, trials are kept on disk and taken up from there.

        ``jobs`` is how many trials may run at once. By default it suits the machine.
        """
        self.session, self.settings = session, settings or session.settings
        refuse_reference(self.settings)
        require_a_graph(session.archive, "bisect")
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs must be 1 or more, not {jobs}.")
        self.plan = plan or Plan()
        self.trials: tuple[Trial, ...] = ()
        self.question: Question | None = None
        """What the next step would try; None once the search has ended."""
        self.time_left = ""
        """In words, once a trial has been timed."""
        self._jobs = jobs
        self._seconds: list[tuple[Question, float]] = []
        self._oracle = Oracle(session, self.settings, self.plan.check)
        self._journal = Journal(session, self.settings, self.plan) if resume else None
        self._graphs, self._layout = self._survey(progress)
        self._replay(self._journal.read() if self._journal else ())

    @property
    def result(self) -> Bisection:
        """What is known so far."""
        known, lasting = self._search.known, self.session.lasting
        return summarise(known, self.trials, self.settings, self._graphs, self._layout, lasting)

    def step(self, progress: Progress = silent) -> Trial:
        """Run the next trial."""
        if (question := self.question) is None:
            raise InputError("The search has ended. Go back, or begin it again.")
        if self._journal and self.settings.imports and not self._journal.plugin_stamps:
            self._journal.plugin_stamps = self.session.run(StampImports(), progress, self.settings)
        title = ", ".join(filter(None, (f"Trial {len(self.trials) + 1}", self.time_left)))

        def follow(step: Step) -> None:
            progress(step._replace(text=f"{title}: {step.text}"))

        def ahead() -> list[Question]:
            return self._forecast().likeliest(self._oracle.spare_count)

        start = time.monotonic()
        trial = Trial(question, self._oracle.answer(question, follow, ahead))
        self._accept(trial)
        self._save()
        self._look_ahead(question, time.monotonic() - start)
        return trial

    def finish(self, progress: Progress = silent) -> Bisection:
        """Run on to the end."""
        try:
            while self.question:
                trial = self.step(progress)
                progress(Step(f"Trial {len(self.trials)} is {trial.verdict}"))
        finally:
            self.close()
        return self.result

    def cancel(self) -> None:
        """Stop the trial that is running. Those before it are kept."""
        self._oracle.cancel()

    def close(self) -> None:
        """End the workers that run trials beside the session's own."""
        self._oracle.close()

    def mark(self, index: int, mark: Mark) -> None:
        """Overrule a trial, or answer the next one unseen. The trials after it are dropped."""
        asked = [*(trial.question for trial in self.trials), self.question][index]
        is_next = index == len(self.trials)
        if asked is None or not asked.has_verdict or asked.probe.kind in ("passes", "rest"):
            raise InputError("Only a trial of some nodes, or of the whole model, can be marked.")
        if is_next and asked.probe.survey:
            raise InputError("Run this trial first: the search needs the nodes that it lists.")
        finding = Finding() if is_next else self.trials[index].finding
        self._replay(map(entry_of, (*self.trials[:index], Trial(asked, finding, mark))))
        self._save()

    def back(self, count: int = 1) -> None:
        self._replay(map(entry_of, self.trials[: max(len(self.trials) - count, 0)]))
        self._save()

    def forget(self) -> None:
        """Take the search off the disk, so that the next one begins anew."""
        if self._journal:
            self._journal.forget()

    def _survey(self, progress: Progress) -> tuple[tuple[Snapshot, ...], Layout]:
        """The stages and the layout. If lowering fails, the first trial says why."""
        session, settings = self.session, self.settings
        try:
            lowering = session.lowering(settings, progress)
        except CheckFailed:
            return (session.exported.snapshot,), Layout()
        graphs = tuple(stage.snapshot for stage in lowering.stages)
        if not settings.abilities.is_own:  # another compiler takes neither modules nor barriers
            return graphs, Layout()
        costs = CostModel(lowering, session.ranges(settings))
        return graphs, Layout(session.partition(settings, progress).snapshot, costs)

    def _forecast(self) -> Forecast:
        return Forecast(lambda: Search(self.plan, self._layout), self.trials)

    def _look_ahead(self, asked: Question, seconds: float) -> None:
        """Work out the time left, and start further workers if that is long."""
        if self.question is None:
            self.time_left = ""
            self.close()
            return
        if len(self.trials) > 1:  # the first also starts the worker, and picks the batch
            self._seconds.append((asked, seconds))
        left = self._forecast().seconds_left(self._seconds) if self._seconds else 0.0
        self.time_left = time_left(left) if left else ""
        if (self._jobs or left >= WORTH_SPARES) and self._may_add_spares():
            jobs = self._jobs or affordable_jobs(getattr(self.session.executor, "pid", None))
            if jobs > 1:
                self._oracle.add_spares(jobs - 1, self.trials[0])
                self._jobs = 1  # so that they are started only once

    def _may_add_spares(self) -> bool:
        """Not for a script, which may not expect to run twice at once, nor for such faults."""
        is_touchy = any(trial.finding.fault in ALONE_FAULTS for trial in self.trials)
        return not (self.session.in_process or self.plan.check or is_touchy)

    def _replay(self, entries: Iterable[JournalEntry]) -> None:
        self._search, self.trials, self.time_left = Search(self.plan, self._layout), (), ""
        self._questions = self._search.run()
        self.question = next(self._questions)
        for asked, finding, mark in entries:
            if self.question is None or asked != cache.digest(self.question.probe):
                break
            self._accept(Trial(self.question, finding, mark))

    def _accept(self, trial: Trial) -> None:
        self.trials = (*self.trials, trial)
        try:
            self.question = self._questions.send(trial)
        except StopIteration:
            self.question = None

    def _save(self) -> None:
        if self._journal:
            self._journal.write(self.trials)


def refuse_reference(settings: Settings) -> None:
    if settings.reference:
        raise InputError(
            "bisect cannot use --reference: each trial takes the values of the nodes that it does "
            "not compile from this model's own graph. Drop --reference, or bisect that export with "
            "--precision."
        )
