"""The front's handle on the worker process: start it, give it a job, kill it."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import IO, Any, Protocol

from compiler.base.errors import CheckFailed, TrtvizError
from compiler.protocol.events import Event
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Reply, Request
from compiler.protocol.results import Fault
from compiler.protocol.scoring import ScoreWanted
from compiler.pt2.exported import collector_paused
from compiler.pt2.memory_archive import MemberWanted
from compiler.worker.server import JobRunner, check_unchanged
from trtviz.session.own_compiler import child_command

POLL_SECONDS = 0.1
LOG_LINES = 200
LINE_BYTES = 10_000


class Cancelled(TrtvizError):
    """The user stopped the job."""


class WorkerLost(CheckFailed):
    """The worker crashed, or hung and was killed. The next job starts a new one."""

    def __init__(
        self, message: str, fault: Fault, log: tuple[str, ...], during: Event | None = None
    ) -> None:
        """``during`` is the event of the worker's last step."""
        super().__init__(message)
        self.fault, self.log, self.during = fault, log, during


class Executor(Protocol):
    def run(self, request: Request, progress: Progress) -> Any: ...
    def cancel(self) -> None: ...
    def close(self) -> None: ...


class InProcess(JobRunner):
    """Runs jobs in the caller's process, which sees the caller's own ops, converters and passes."""

    def cancel(self) -> None:
        """A job in this process cannot be stopped."""

    def close(self) -> None:
        self._model = None


class Worker:
    """Runs one job at a time. ``cancel`` may be called from any thread."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._turn = threading.Lock()
        self._cancellations = 0

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def run(self, request: Request, progress: Progress) -> Any:
        cancellations = self._cancellations
        with self._turn:
            reply = self._ask(request, progress, cancellations)
            if reply.outdated:
                reply = self._ask(request, progress, cancellations)
        if reply.error:
            reply.error.add_note(f"In the worker:\n{reply.traceback}")
            raise reply.error
        return reply.result

    def cancel(self) -> None:
        """Stop the running job, and those that wait for their turn."""
        self._cancellations += 1

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def _ask(self, request: Request, progress: Progress, cancellations: int) -> Reply:
        try:
            reply = self._exchange(request, progress, cancellations)
        except BaseException as error:  # Ctrl-C too: the child is in the middle of a job
            self.close()
            if isinstance(error, WorkerLost):
                if self._cancellations != cancellations:
                    raise Cancelled("Cancelled.") from None
                check_unchanged(request)  # a changed model is the first thing to put right
            raise
        if reply.retire:
            self.close()
        return reply

    def _exchange(self, request: Request, progress: Progress, cancellations: int) -> Reply:
        if self._child and self._child.process.poll() is not None:
            self.close()
        child = self._child = self._child or _Child()
        step, since = Step("starting"), time.monotonic()
        held = request.held
        with child.watched(step):
            child.connection.send(request._replace(held=held and held._replace(read=None)))
        while self._cancellations == cancellations:
            with child.watched(step):
                message = child.receive()
            if isinstance(message, Reply):
                return message
            if isinstance(message, MemberWanted):
                assert held is not None and held.read is not None
                content = held.read(message.name)
                with child.watched(step):
                    child.connection.send_bytes(content)
            elif isinstance(message, ScoreWanted):
                score, since = message.answer(), time.monotonic()
                with child.watched(step):
                    child.connection.send(score)
            elif message is not None:
                step, since = message, time.monotonic()
                progress(step)
            elif step.limit is not None and time.monotonic() - since > step.limit:
                text = f"{step.text} hung: it was stopped after {step.limit:g} s (--build-timeout)."
                raise WorkerLost(text, "hang", child.log(), step.event)
        raise Cancelled("Cancelled.")


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                child_command("compiler.worker.server", str(theirs.fileno())),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,  # the builder writes straight to these, past its logger
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.connection = Connection(ours.detach())
        self._lines: deque[str] = deque(maxlen=LOG_LINES)
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()

    @contextmanager
    def watched(self, step: Step) -> Iterator[None]:
        """A broken connection means that the process is gone."""
        try:
            yield
        except (EOFError, OSError, TypeError) as error:  # the last if another thread closed it
            if isinstance(error, TypeError) and not self.connection.closed:
                raise
            text = f"The worker {self.fate()} during: {step.text}."
            raise WorkerLost(text, "crash", self.log(), step.event) from error

    def receive(self) -> Any:
        """The next message, or None if there is none for a moment."""
        if not self.connection.poll(POLL_SECONDS):
            return None
        with collector_paused():
            return self.connection.recv()

    def log(self) -> tuple[str, ...]:
        self._reader.join(0.2)
        return tuple(self._lines)

    def fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        status = self.process.returncode
        if status is None or status >= 0:
            return f"stopped with status {status}"
        hint = " (out of memory?)" if -status == signal.SIGKILL else ""
        return f"died of {signal.Signals(-status).name}{hint}"

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.connection.close()
        assert self.process.stdin is not None
        self.process.stdin.close()

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(LINE_BYTES):
                self._lines.append(line.decode(errors="replace").rstrip())
