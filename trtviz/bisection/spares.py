"""Further workers, which run the trials that the search is likely to ask for next.

The search still takes one answer at a time, so it asks the same with any number of them.
"""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from compiler.base.cores import usable_cores
from compiler.protocol.bisecting import Finding, Probe
from compiler.protocol.requests import RunProbe
from compiler.settings.options import Settings
from trtviz.session.session import Session

MOST_JOBS = 8
POLL_SECONDS = 0.1
ALONE_FAULTS = ("crash", "hang", "run")
"""A lack of memory or of time can cause these, so they count only in a trial that ran alone."""


class Spares:
    def __init__(self, session: Session, settings: Settings, count: int, warm_up: Probe) -> None:
        self._settings = settings
        self._sessions = [Session(session.model_file(), settings) for _ in range(count)]
        self._threads = max(usable_cores() // (count + 1), 1)
        self._pool = ThreadPoolExecutor(count, "trtviz-spare")
        self._begun: dict[Probe, Future[Finding]] = {}
        # A worker takes seconds to start, and no trial should wait for that.
        self._latest = [self._submit(s, warm_up) for s in self._sessions]

    @property
    def count(self) -> int:
        return len(self._sessions)

    def begin(self, probes: Iterable[Probe]) -> None:
        """Give each idle worker one of these."""
        idle = [index for index, future in enumerate(self._latest) if future.done()]
        new = dict.fromkeys(probe for probe in probes if probe not in self._begun)
        for index, probe in zip(idle, new):
            self._latest[index] = self._begun[probe] = self._submit(self._sessions[index], probe)

    def answer(self, probe: Probe, is_cancelled: Callable[[], bool]) -> Finding | None:
        """What a worker found, once it has. None if none began it, or it must be run alone."""
        if (future := self._begun.pop(probe, None)) is None:
            return None
        while not (future.done() or is_cancelled()):
            wait([future], POLL_SECONDS)
        if is_cancelled() or future.exception() or future.result().fault in ALONE_FAULTS:
            return None
        return future.result()

    def close(self) -> None:
        while not all(future.done() for future in self._latest):
            for session in self._sessions:  # again and again, since a job may only now begin
                session.cancel()
            wait(self._latest, POLL_SECONDS)
        self._pool.shutdown()
        for session in self._sessions:
            session.close()

    def _submit(self, session: Session, probe: Probe) -> Future[Finding]:
        job = RunProbe(probe, threads=self._threads)
        return self._pool.submit(session.run, job, settings=self._settings)


def affordable_jobs(worker_pid: int | None) -> int:
    """How many workers like this one the idle cores and the free memory allow, itself included."""
    idle = usable_cores() - max(round(os.getloadavg()[0]) - 1, 0)
    each = _kilobytes(f"/proc/{worker_pid}/status", "VmHWM")
    room = _kilobytes("/proc/meminfo", "MemAvailable") // (2 * each) if each else 0
    return max(min(idle, 1 + room, MOST_JOBS), 1)


def _kilobytes(file: str, key: str) -> int:
    with suppress(OSError):
        if found := re.search(rf"^{key}:\s*(\d+)", Path(file).read_text(), re.MULTILINE):
            return int(found[1])
    return 0
