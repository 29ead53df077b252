"""One search that can be stepped, overruled, taken back, cancelled and resumed."""

from collections.abc import Iterable

from compiler.base import cache
from compiler.base.errors import CheckFailed, InputError
from compiler.graph.snapshot import Snapshot
from compiler.protocol.bisecting import Finding
from compiler.protocol.progress import Progress, Step, silent
from compiler.protocol.requests import StampImports
from compiler.settings.options import Settings
from trtviz.bisection.journal import Journal, JournalEntry, entry_of
from trtviz.bisection.oracle import Oracle
from trtviz.bisection.result import Bisection, summarise
from trtviz.bisection.search import Plan, Search
from trtviz.bisection.trials import Mark, Question, Trial
from trtviz.session.session import Session


class Bisector:
    """Only ``step`` and ``finish`` wait for the worker, and only ``cancel`` may interrupt them."""

    def __init__(
        self,
        session: Session,
        settings: Settings | None = None,
        plan: Plan | None = None,
        *,
        resume: bool = False,
    ) -> None:
        """With ``resume``, trials are kept on disk, and those of an earlier run are taken up."""
        self.session, self.settings = session, settings or session.settings
        self.plan = plan or Plan()
        self.trials: tuple[Trial, ...] = ()
        self.question: Question | None = None
        """What the next step would try; None once the search has ended."""
        self._oracle = Oracle(session, self.settings, self.plan.check)
        self._journal = Journal(session, self.settings, self.plan) if resume else None
        self._graphs: tuple[Snapshot, ...] = ()
        self._replay(self._journal.read() if self._journal else ())

    @property
    def result(self) -> Bisection:
        """What is known so far. ``prepare`` gives the culprits their ops and source lines."""
        known = self._search.known
        return summarise(known, self.trials, self.settings, self._graphs, self.session.lasting)

    def prepare(self, progress: Progress = silent) -> None:
        """Lower the model. If that fails, the first trial says why."""
        if not self._graphs:
            try:
                stages = self.session.lowering(self.settings, progress).stages
                self._graphs = tuple(stage.snapshot for stage in stages)
            except CheckFailed:
                self._graphs = (self.session.exported.snapshot,)

    def step(self, progress: Progress = silent) -> Trial:
        """Run the next trial."""
        if (question := self.question) is None:
            raise InputError("The search has ended. Go back, or begin it again.")
        self.prepare(progress)
        if self._journal and self.settings.imports and not self._journal.plugin_stamps:
            self._journal.plugin_stamps = self.session.run(StampImports(), progress, self.settings)
        number = len(self.trials) + 1

        def follow(step: Step) -> None:
            progress(step._replace(text=f"Trial {number}: {step.text}"))

        trial = Trial(question, self._oracle.answer(question, follow))
        self._accept(trial)
        self._save()
        return trial

    def finish(self, progress: Progress = silent) -> Bisection:
        """Run on to the end."""
        self.prepare(progress)
        while self.question:
            trial = self.step(progress)
            progress(Step(f"Trial {len(self.trials)} is {trial.verdict}"))
        return self.result

    def cancel(self) -> None:
        """Stop the trial that is running. Those before it are kept."""
        self._oracle.cancel()

    def mark(self, index: int, mark: Mark) -> None:
        """Overrule a trial, or answer the next one unseen. The trials after it are dropped."""
        asked = [*(trial.question for trial in self.trials), self.question][index]
        is_next = index == len(self.trials)
        if asked is None or asked.probe.kind in ("values", "passes"):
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

    def _replay(self, entries: Iterable[JournalEntry]) -> None:
        self._search, self.trials = Search(self.plan), ()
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
