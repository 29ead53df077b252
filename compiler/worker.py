"""The worker process. It runs jobs on one model, and may be killed at any moment.

A job is a function ``job(bench, progress, settings, **arguments)``, named as ``module:function``.
"""

import fcntl
import gc
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from compiler import cache
from compiler.errors import CheckFailed, InputError, TrtvizError, first_line
from compiler.fingerprint import edited_files
from compiler.graph.analysis import Fatality
from compiler.graph.archive import Archive, changed
from compiler.graph.exported import collector_paused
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
    fatal: dict[str, Fatality] = {}
    """The nodes whose converters must not be tried again."""


class Reply(NamedTuple):
    result: Any = None
    error: TrtvizError | None = None
    traceback: str = ""
    retire: bool = False
    """The process is of no further use: a CUDA error stays with it, as does a failed import."""
    outdated: bool = False
    """The job was not run, since a file that the process imported has been edited."""


class JobRunner:
    def __init__(self) -> None:
        self._bench: Workbench | None = None

    def run(self, request: Request, progress: Progress) -> Any:
        module, _, name = request.job.partition(":")
        if "torch" not in sys.modules:
            progress(Step("Importing torch"))
        job = getattr(self._import(module), name)
        bench, start = self._workbench(request), time.time()
        bench.fatal = request.fatal
        try:
            with bench.own_modes():
                return job(bench, progress, request.settings, **request.arguments)
        finally:
            if not bench.archive.is_intact():  # some weights may be the new file's
                cache.forget_since("engines", start)
                raise changed(request.path)

    def _import(self, module: str) -> ModuleType:
        return importlib.import_module(module)

    def _workbench(self, request: Request) -> "Workbench":
        from compiler.workbench import Workbench

        if self._bench is None:
            check_unchanged(request)
            self._bench = Workbench(request.path, request.settings)
        archive = self._bench.archive
        if archive.identity != request.identity or not archive.is_current():
            raise changed(request.path)
        return self._bench


class _Server(JobRunner):
    def _import(self, module: str) -> ModuleType:
        """Modules live for good, and looking for cycles in torch's costs a fifth of its import."""
        if self._bench:
            return super()._import(module)
        with collector_paused():
            imported = super()._import(module)
            gc.freeze()
        return imported

    def answer(self, request: Request, progress: Progress) -> Reply:
        if self._bench and edited_files(self._bench.plugin_stamps):
            return Reply(retire=True, outdated=True)
        try:
            return Reply(self.run(request, progress))
        except Exception as error:
            return self.failure(error)

    def failure(self, error: Exception) -> Reply:
        known = error if isinstance(error, TrtvizError) else _unexpected(error)
        retire = self._bench is None or _touched_cuda()
        return Reply(None, _portable(known), traceback.format_exc(), retire)


def check_unchanged(request: Request) -> None:
    """Raise if the file is not the one that the front opened, whatever else is wrong with it."""
    with suppress(InputError), closing(Archive(request.path, request.settings.program)) as archive:
        if archive.identity == request.identity:
            return
    raise changed(request.path)


def serve(connection: Connection) -> None:
    server = _Server()
    while True:
        reply = server.answer(connection.recv(), connection.send)
        try:
            with collector_paused():
                connection.send(reply)
        except Exception as error:  # the result cannot be pickled
            connection.send(server.failure(error))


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
        _end_group()

    threading.Thread(target=watch, daemon=True).start()


def _end_group() -> None:
    """This process leads a group of its own, which holds whatever its jobs have started."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    _die_with_parent()
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, OSError):
        _end_group()
