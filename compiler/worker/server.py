"""The worker process. It runs jobs on one model, and may be killed at any moment."""

import fcntl
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from compiler.base import cache
from compiler.base.errors import CheckFailed, InputError, TrtvizError, first_line
from compiler.base.fingerprint import edited_files
from compiler.protocol.progress import Progress, Step
from compiler.protocol.requests import Job, Reply, Request
from compiler.protocol.scoring import score_through
from compiler.pt2.archive import changed
from compiler.pt2.exported import collector_paused
from compiler.pt2.joined_archive import open_archive
from compiler.pt2.memory_archive import MemberWanted, MemoryArchive

if TYPE_CHECKING:
    from compiler.worker.loaded_model import LoadedModel


Handlers = Mapping[type[Job[Any]], Callable[..., Any]]


class JobRunner:
    def __init__(self) -> None:
        self._model: LoadedModel | None = None

    def run(self, request: Request, progress: Progress) -> Any:
        if "torch" not in sys.modules:
            progress(Step("Importing torch"))
        handler = self._handlers()[type(request.job)]
        model, start = self._loaded(request), time.time()
        model.crashes = request.crashes
        try:
            with model.own_modes():
                return handler(model, progress, request.settings, **vars(request.job))
        finally:
            if not model.archive.is_intact():  # some weights may be the new file's
                cache.forget_since("engines", start)
                raise changed(request.path)

    def _handlers(self) -> Handlers:
        """They need torch, which the front imports only if it runs a job itself."""
        from compiler.worker.jobs.handlers import HANDLERS

        return HANDLERS

    def _loaded(self, request: Request) -> "LoadedModel":
        from compiler.worker.loaded_model import LoadedModel

        if request.held and not self._holds(request):
            self._model = LoadedModel(MemoryArchive(request.held), request.settings)
        if self._model is None:
            check_unchanged(request)
            self._model = LoadedModel(request.path, request.settings)
        if not self._holds(request):
            raise changed(request.path)
        return self._model

    def _holds(self, request: Request) -> bool:
        archive = self._model.archive if self._model else None
        return bool(archive and archive.identity == request.identity and archive.is_current())


class _Server(JobRunner):
    def _handlers(self) -> Handlers:
        """Modules live for good, and looking for cycles in torch's costs a fifth of its import."""
        if self._model:
            return super()._handlers()
        with collector_paused():
            handlers = super()._handlers()
            gc.freeze()
        return handlers

    def answer(self, request: Request, progress: Progress) -> Reply:
        if self._model and edited_files(self._model.plugin_stamps):
            return Reply(retire=True, outdated=True)
        try:
            return Reply(self.run(request, progress))
        except Exception as error:
            return self.failure(error)

    def failure(self, error: Exception) -> Reply:
        known = error if isinstance(error, TrtvizError) else _unexpected(error)
        retire = self._model is None or _touched_cuda()
        return Reply(None, _portable(known), traceback.format_exc(), retire)


def check_unchanged(request: Request) -> None:
    """Raise if the file is not the one that the front opened, whatever else is wrong with it."""
    if request.held:
        return
    program = request.settings.program
    with suppress(InputError), closing(open_archive(request.path, program)) as archive:
        if archive.identity == request.identity:
            return
    raise changed(request.path)


def serve(connection: Connection) -> None:
    server = _Server()
    score_through(connection)
    while True:
        request: Request = connection.recv()
        if request.held:
            request = request._replace(held=request.held._replace(read=partial(_fetch, connection)))
        reply = server.answer(request, connection.send)
        try:
            with collector_paused():
                connection.send(reply)
        except Exception as error:  # the result cannot be pickled
            connection.send(server.failure(error))


def _fetch(connection: Connection, name: str) -> bytes:
    connection.send(MemberWanted(name))
    return connection.recv_bytes()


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
