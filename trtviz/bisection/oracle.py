"""Answering the search's questions, with the worker and, if there is one, the user's script."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from compiler.base.errors import CheckFailed, InputError
from compiler.base.files import write_atomically
from compiler.partition.pieces import Cutter
from compiler.protocol.bisecting import Finding, FixEntry, Probe, with_fix
from compiler.protocol.events import TrialUnderway
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import RunProbe
from compiler.settings.file import write_settings
from compiler.settings.given_metrics import is_storable
from compiler.settings.options import Settings
from trtviz.bisection.spares import ALONE_FAULTS, Spares
from trtviz.bisection.trials import Question, Trial
from trtviz.bisection.worst_batch import worst_batch
from trtviz.session.executors import Cancelled, WorkerLost
from trtviz.session.session import Session

SKIP = 125
CANNOT_RUN = (126, 127)
"""The statuses that ``git bisect run`` and the shell give these meanings."""


class Oracle:
    def __init__(self, session: Session, settings: Settings, check: str = "") -> None:
        self.session, self.settings, self.check = session, settings, check
        self._cancelled = False
        self._picked: tuple[str, ...] | None = None
        self._script: subprocess.Popen[bytes] | None = None
        self._spares: Spares | None = None

    @property
    def spare_count(self) -> int:
        return self._spares.count if self._spares else 0

    def add_spares(self, count: int, first: Trial | None = None) -> None:
        """On a GPU they repeat the ``first`` trial, since later ones share most of its kernels."""
        warm_up = Probe("nodes", phases=())
        if first and (first.finding.fault, first.finding.runner) == ("accuracy", "gpu"):
            warm_up = self._on_picked_batch(first.question).probe
        self._spares = Spares(self.session, self.settings, count, warm_up)

    def close(self) -> None:
        """End the spare workers."""
        spares, self._spares = self._spares, None
        if spares:
            spares.close()

    def cancel(self) -> None:
        self._cancelled = True
        self.session.cancel()
        self._end_script()

    def answer(
        self, question: Question, progress: Progress, ahead: Callable[[], list[Question]] = list
    ) -> Finding:
        """``ahead`` gives the questions for the spare workers to run meanwhile."""
        self._cancelled = False
        if self._picked is None:
            source = worst_batch(self.session, self.settings, progress)
            self._picked = (source,) if source else ()
        question, spares = self._on_picked_batch(question), self._spares
        if spares is None:
            return self._answer(question, progress)
        progress(Step("Running beside other trials"))
        spares.begin(self._on_picked_batch(later).probe for later in ahead() if not later.fresh)
        found = None if question.fresh else spares.answer(question.probe, lambda: self._cancelled)
        if self._cancelled:
            raise Cancelled("Cancelled.")
        if found:
            return found
        finding = self._answer(question, progress)
        if finding.fault not in ALONE_FAULTS:
            return finding
        self.close()
        return self._answer(question, progress)

    def _on_picked_batch(self, question: Question) -> Question:
        batches = question.probe.batches or self._picked or ()
        return question._replace(probe=question.probe._replace(batches=batches))

    def _answer(self, question: Question, progress: Progress) -> Finding:
        if question.probe.kind == "values":
            with suppress(CheckFailed):  # they only illustrate, so the search goes on without
                return self._probe(question, progress)
            return Finding()
        if not self.check or question.probe.kind == "passes":
            return self._probe(question, progress)
        with tempfile.TemporaryDirectory(prefix="trtviz-trial-") as folder:
            finding = self._probe(question, progress, outputs=Path(folder, "outputs.pt"))
            if finding.pass_name:
                return finding
            variables = self._describe(question.probe, finding, Path(folder), progress)
            progress(Step("Running the check"))
            return _judged(finding, *self._run_check(variables, Path(folder, "log")))

    def _probe(
        self, question: Question, progress: Progress, outputs: Path | None = None
    ) -> Finding:
        """A worker that crashes or hangs in the middle of a trial has given that trial's answer."""
        job = RunProbe(question.probe, question.fresh, outputs)
        try:
            finding = self.session.run(job, progress, self.settings)
        except WorkerLost as lost:
            if question.probe.kind == "rest":
                return Finding(lost.fault, str(lost))
            if not isinstance(lost.during, TrialUnderway):
                raise
            return lost.during.finding._replace(fault=lost.fault, message=str(lost))
        if (finding.fault, finding.runner) == ("run", "gpu"):
            self.session.executor.close()  # a CUDA error stays with its process
        return finding

    def _describe(
        self, probe: Probe, finding: Finding, folder: Path, progress: Progress
    ) -> dict[str, str]:
        """Write what a script may want to know of a trial. The variables say where it is."""
        settings = with_fix(self.settings, probe.fix)
        metrics = list(filter(is_storable, settings.metrics))
        settings = settings.replace(inputs=probe.batches or settings.inputs, metrics=metrics)
        cutter = Cutter(self.session.partition(settings, progress))
        if probe.kind == "model":
            nodes = [name for name in cutter.own if name not in cutter.partition.reasons]
        else:
            nodes = list((probe.within and finding.nodes) or probe.nodes)
            settings = _only(settings, nodes, cutter.own)
        write_settings(settings, folder / "settings.toml", force=True)
        facts = {"nodes": nodes, "fault": finding.fault, "message": finding.message}
        write_atomically(folder / "trial.json", json.dumps(facts))
        return {
            "TRTVIZ_MODEL": str(self.session.model_file()),
            "TRTVIZ_SETTINGS": str(folder / "settings.toml"),
            "TRTVIZ_TRIAL": str(folder / "trial.json"),
            "TRTVIZ_OUTPUTS": str(folder / "outputs.pt"),
            "TRTVIZ_FAULT": finding.fault or "",
            "TRTVIZ_ERROR": "" if finding.error is None else repr(finding.error),
        }

    def _run_check(self, variables: dict[str, str], log: Path) -> tuple[int, str]:
        """The script's status and its last line. It writes to a file, never to our terminal."""
        with log.open("wb") as stream:
            self._script = subprocess.Popen(
                self.check,
                shell=True,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        try:
            status = 0 if self._cancelled else self._script.wait()
        finally:
            self._end_script()
        if self._cancelled:
            raise Cancelled("Cancelled.")
        lines = log.read_text(errors="replace").strip().splitlines()
        return status, lines[-1][:200] if lines else ""

    def _end_script(self) -> None:
        if (script := self._script) and script.poll() is None:
            with suppress(OSError):
                os.killpg(script.pid, signal.SIGKILL)


def _only(settings: Settings, nodes: list[str], everything: list[str]) -> Settings:
    """Settings that compile just these nodes, and leave the rest to PyTorch in fp32."""
    chosen = set(nodes)
    others = [name for name in everything if name not in chosen]
    fix = [FixEntry("exclude_nodes", name) for name in others]
    if settings.precision != "fp32":
        fix += [FixEntry("fp32_nodes", name) for name in others]
    return with_fix(settings, tuple(fix)).replace(min_block_size=1)


def _judged(finding: Finding, status: int, said: str) -> Finding:
    if status in CANNOT_RUN:
        raise InputError(f"The --check command could not be run: {said or f'status {status}'}")
    if status == 0:
        return finding._replace(fault=None, message="", symptom="", named=(), why="check passes")
    return finding._replace(
        fault=finding.fault or "accuracy",
        message=f"The check gave status {status}{f': {said}' if said else '.'}",
        symptom="skipped" if status == SKIP else "judged",
        why="check cannot tell" if status == SKIP else f"check gives {status}",
    )
