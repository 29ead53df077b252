"""Building, verifying and bisecting in the background, and telling how they ended."""

from collections.abc import Callable
from functools import partial

from compiler.base.errors import InputError
from compiler.base.text import listed, plural, scaled
from compiler.partition.result import Partition, without_prefix
from compiler.protocol.results import EngineResult, Verification
from compiler.settings.options import Settings
from trtviz.session.executors import Cancelled
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.lines import fit
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.screens.verification import VerificationScreen, verdict

BUILDING, VERIFYING = "Building", "Verifying"
MAX_CAUSE = 140


class Checks:
    def __init__(self, workspace: Workspace, bar: JobBar, restated: Callable[[], None]) -> None:
        self.workspace, self.bar, self._restated = workspace, bar, restated
        self.verification: Verification | None = None
        self._building: Partition | None = None

    def build(self, then: Callable[[], None] = lambda: None) -> None:
        """``then`` is called if every engine is built."""
        if partition := self._startable(BUILDING):
            self._building = partition
            work = partial(self.workspace.session.build, partition.settings)
            self.bar.run(BUILDING, work, partial(self._built, then), self._not_built)

    def verify(self) -> None:
        if partition := self._startable(VERIFYING):
            work = partial(self.workspace.session.verify, partition.settings)
            self.bar.run(VERIFYING, work, partial(self._verified, partition), self._not_verified)

    def bisect(self, apply: Callable[[Settings | None], None]) -> None:
        """``apply`` is given the settings with the fix, if the user takes it."""
        from trtviz.tui.screens.bisect import BisectScreen

        def closed(settings: Settings | None) -> None:
            if screen.driver.has_ended and (result := screen.driver.result):
                self.workspace.keep_result("bisect", screen.driver.settings, result)
            apply(settings)

        screen = BisectScreen(self.workspace.session)
        self.bar.app.push_screen(screen, closed)

    def refresh(self) -> None:
        """Mark the engines that are finished so far."""
        if self._building and self.workspace.note_build(self._building):
            self._restated()

    def _startable(self, title: str) -> Partition | None:
        partition = self.workspace.partition
        if self.bar.is_doing(title):
            self.bar.say(f"{title} is under way already; esc cancels it.", keep=False)
        elif title == BUILDING and partition and not partition.engines:
            self.bar.say("There is no engine to build. n shows why nodes stay in PyTorch.", "warn")
        else:
            return partition
        return None

    def _end_build(self) -> None:
        self.refresh()
        self._building = None

    def _built(self, then: Callable[[], None], results: list[EngineResult]) -> None:
        self._end_build()
        if failed := [result for result in results if result.fault]:
            names = listed(without_prefix(result.block) for result in failed)
            cause = fit(failed[0].message, MAX_CAUSE).rstrip()
            self.bar.say(f"{names} failed: {cause} B finds the node; E shows the log.", "bad")
            return
        fresh = [result for result in results if not result.cached]
        size, seconds = sum(r.bytes for r in results), sum(r.seconds for r in fresh)
        work = f"{len(fresh)} built in {seconds:.1f} s, {len(results) - len(fresh)} reused"
        work = work.removesuffix(", 0 reused") if fresh else "all reused"
        ready = f"{plural(len(results), 'engine')} ready, {scaled(size, 'B')}"
        self.bar.say(f"{ready}: {work}. v verifies; E lists them.", "good")
        then()

    def _not_built(self, error: BaseException) -> None:
        self._end_build()
        self._report(BUILDING, error, "Finished engines are kept, and b goes on.")

    def _verified(self, partition: Partition, result: Verification) -> None:
        self.verification = result
        self.workspace.keep_result("verify", partition.settings, result)
        if partition.settings != self.workspace.settings:
            self.bar.say(f"{verdict(result)}, for earlier settings. v checks these.", "warn")
            return
        remedy = "" if result.passed else " B finds the node at fault."
        self.bar.say(f"{verdict(result)}.{remedy}", "good" if result.passed else "bad")
        if self.bar.screen.is_active:
            self.bar.app.push_screen(VerificationScreen(result))

    def _not_verified(self, error: BaseException) -> None:
        remedy = "v tries again" + (
            "." if isinstance(error, Cancelled) else "; B looks for the cause."
        )
        self._report(VERIFYING, error, remedy)

    def _report(self, title: str, error: BaseException, remedy: str) -> None:
        """Trying again does not mend bad input, whose error names its own remedy."""
        self.bar.report(title, error, "" if isinstance(error, InputError) else remedy)
