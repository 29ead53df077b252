"""The worker process. It runs jobs on one model, and may be killed at any moment.

A job is a function ``job(bench, progress, settings, **arguments)``, named as ``module:function``.
"""

import fcntl
import importlib
import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from compiler.errors import CheckFailed, InputError, TrtvizError, first_line
from compiler.progress import Progress, Step
from compiler.settings import Settings

if TYPE_CHECKING:
    from compiler.workbench import Workbench


class Request(NamedTuple):
    job: str
    path: Path
    identity: str
    settings: Settings
    arguments: dict[str, Any]


class Reply(NamedTuple):
    result: Any = None
    error: TrtvizError | None = None
    traceback: str = ""
    retire: bool = False
    """The process is of no further use: a CUDA error stays with it."""


class JobRunner:
    def __init__(self) -> None:
        self._bench: Workbench | None = None

    def run(self, request: Request, progress: Progress) -> Any:
        module, _, name = request.job.partition(":")
        if "torch" not in sys.modules:
            progress(Step("Importing torch"))
        job = getattr(importlib.import_module(module), name)
        return job(self._workbench(request), progress, request.settings, **request.arguments)

    def _workbench(self, request: Request) -> "Workbench":
        from compiler.workbench import Workbench

        if self._bench is None:
            self._bench = Workbench(request.path, request.settings)
        archive = self._bench.archive
        if archive.identity != request.identity or not archive.is_current():
            raise InputError(f"{request.path} has changed since it was opened. Open it again.")
        return self._bench


def serve(connection: Connection) -> None:
    runner = JobRunner()
    while True:
        request = connection.recv()
        try:
            connection.send(Reply(runner.run(request, connection.send)))
        except Exception as error:
            known = error if isinstance(error, TrtvizError) else _unexpected(error)
            connection.send(Reply(None, _portable(known), traceback.format_exc(), _touched_cuda()))


def _unexpected(error: Exception) -> TrtvizError:
    return CheckFailed(
        f"Unexpected {first_line(error)}. Run with --debug for the traceback, and report it."
    )


def _portable(error: TrtvizError) -> TrtvizError:
    """The same message in a class that the front process can load without torch."""
    return InputError(str(error)) if isinstance(error, InputError) else CheckFailed(str(error))


def _touched_cuda() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def _die_with_parent() -> None:
    """The parent holds the other end of our stdin, which closes however the parent ends."""
    # The kernel's SIGIO ends a process that is stuck in native code, where no thread gets to run.
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    _die_with_parent()
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, OSError):
        os._exit(0)
