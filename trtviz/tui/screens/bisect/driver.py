"""Running a search one trial at a time behind the screen, and changing it between trials."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from compiler.base.errors import CheckFailed, InputError
from compiler.base.text import plural
from compiler.partition.result import Partition
from compiler.protocol.progress import Progress
from trtviz.bisection import Bisection, Bisector, Plan, resolve_scope
from trtviz.bisection.trials import Question, Trial
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session
from trtviz.tui.kit.job_bar import JobBar

Scope = str | Sequence[str] | None


class Driver:
    """The attributes change only on the UI thread, while no trial runs, so it can always draw."""

    def __init__(self, session: Session, bar: JobBar, changed: Callable[[], None]) -> None:
        self.session, self.settings = session, session.settings
        self.bar, self.changed = bar, changed
        self.plan = Plan()
        self.scope: Scope = None
        self.partition: Partition | None = None
        self.trials: tuple[Trial, ...] = ()
        self.question: Question | None = None
        self.result: Bisection | None = None
        self.time_left = ""
        self.runs_on = True
        self._bisector: Bisector | None = None
        self._waiting: Callable[[], object] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.bar.jobs)

    @property
    def has_ended(self) -> bool:
        return self.result is not None and self.question is None

    def begin(self, scope: Scope, **changes: Any) -> None:
        """Take up the search with this plan where it was left, or else start it."""
        plan = dataclasses.replace(self.plan, **changes)

        def prepare(progress: Progress) -> tuple[Bisector, Partition | None]:
            nodes = resolve_scope(self.session, scope, self.settings, progress)
            scoped = dataclasses.replace(plan, scope=nodes)
            bisector = Bisector(self.session, self.settings, scoped, resume=True, progress=progress)
            try:
                return bisector, self.session.partition(self.settings, progress)
            except CheckFailed:  # the first trial names the pass that fails
                return bisector, None

        def begun(prepared: tuple[Bisector, Partition | None]) -> None:
            self.close()
            (self._bisector, self.partition), self.scope = prepared, scope
            self.plan, resumed = self._bisector.plan, len(self._bisector.trials)
            self._go_on()
            if resumed:
                self.bar.say(f"Resumed after {plural(resumed, 'trial')}. R begins anew.")

        self.when_idle(lambda: self.work("Bisecting", prepare, begun))

    def step(self) -> None:
        if self._bisector and self.question and not self.is_busy:
            self.work("The trial", self._bisector.step, lambda _: self._go_on())

    def toggle(self) -> None:
        """A pause lets the running trial end."""
        self.runs_on = not self.runs_on
        if self.runs_on:
            self.step()
        self.changed()

    def alter(self, change: Callable[[Bisector], None], *, runs_on: bool = False) -> None:
        def apply() -> None:
            try:
                if self._bisector:
                    change(self._bisector)
            except InputError as error:
                self.bar.say(str(error), "warn")
            self.runs_on = runs_on
            self._go_on()

        self.when_idle(apply)

    def cancel(self) -> None:
        self.runs_on = False
        if self.is_busy:
            (self._bisector or self.session).cancel()

    def close(self) -> None:
        if self._bisector:
            self._bisector.close()

    def when_idle(self, action: Callable[[], object]) -> None:
        """Act now, or as soon as the running trial has been cancelled."""
        if self.is_busy:
            self._waiting = action
            (self._bisector or self.session).cancel()
        else:
            action()

    def work(self, title: str, work: Callable[[Progress], Any], done: Callable[[Any], Any]) -> None:
        def failed(error: BaseException) -> None:
            if not (self._waiting and isinstance(error, Cancelled)):
                self.runs_on = False
                self.bar.report(title, error)
            self._go_on()

        def succeeded(outcome: Any) -> None:
            done(outcome)
            if self._waiting and not self.is_busy:
                self._go_on()

        self.bar.run(title, work, succeeded, failed)
        self.changed()

    def _go_on(self) -> None:
        if bisector := self._bisector:
            self.trials, self.question = bisector.trials, bisector.question
            self.result, self.time_left = bisector.result, bisector.time_left
        action, self._waiting = self._waiting, None
        if action:
            action()
        elif self.runs_on:
            self.step()
        self.changed()
