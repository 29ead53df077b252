"""Running Graphviz, in a child process that can be stopped and never outlives this one."""

import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from compiler.base.errors import InputError

POLL_SECONDS = 0.1
INSTALL = "Run `apt install graphviz`, `brew install graphviz` or `pip install pygraphviz`."
RASTER = ("-Gdpi=144", "-Gsize=80,80")
"""Twice the usual density, and a cap in inches, so that a huge map cannot use up the memory."""
NOT_IMPORTED = 3
# pygraphviz holds the GIL while it lays out, so it too needs a process of its own.
PYGRAPHVIZ = f"""
import sys
try:
    import pygraphviz
except (ImportError, OSError):
    sys.exit({NOT_IMPORTED})
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
graph.graph_attr.update(word[2:].split("=") for word in sys.argv[2:])
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


class NoGraphviz(InputError):
    """Neither ``dot`` nor a pygraphviz that imports is installed."""


def lay_out(source: str, kind: str, limit: float, poll: Callable[[], None]) -> bytes:
    """The picture, of type ``kind``. ``poll`` is called while waiting, and may raise to stop it."""
    command = _command(kind)
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as picture,
        tempfile.TemporaryFile() as log,
    ):
        given.write(source.encode())
        given.seek(0)
        with _tethered(command, given.fileno(), picture.fileno(), log.fileno()) as child:
            status = _wait(child, limit, poll)
        picture.seek(0)
        log.seek(0)
        if status == NOT_IMPORTED and command[0] == sys.executable:
            raise NoGraphviz(f"Graphviz is missing, and pygraphviz cannot be imported. {INSTALL}")
        if status:
            cause = log.read().decode(errors="replace").strip().splitlines() or [f"status {status}"]
            raise InputError(
                f"Graphviz failed ({cause[-1][:200]}). Try another --detail or format."
            )
        return picture.read()


def _command(kind: str) -> list[str]:
    options = RASTER if kind == "png" else ()
    if dot := shutil.which("dot"):
        return [dot, f"-T{kind}", *options]
    if importlib.util.find_spec("pygraphviz"):
        return [sys.executable, "-P", "-c", PYGRAPHVIZ, kind, *options]
    raise NoGraphviz(f"Graphviz, which lays maps out, is missing. {INSTALL}")


@contextmanager
def _tethered(
    command: list[str], given: int, out: int, log: int
) -> Iterator[subprocess.Popen[bytes]]:
    """However this process ends, its end of a pipe closes, and Linux ends the child with SIGIO."""
    theirs, ours = os.pipe()
    try:
        child = subprocess.Popen(command, stdin=given, stdout=out, stderr=log, pass_fds=[theirs])
        try:
            fcntl.fcntl(theirs, fcntl.F_SETOWN, child.pid)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
            yield child
        finally:
            child.kill()
            child.wait()
    finally:
        os.close(theirs)
        os.close(ours)


def _wait(child: subprocess.Popen[bytes], limit: float, poll: Callable[[], None]) -> int:
    deadline = time.monotonic() + limit
    while (left := deadline - time.monotonic()) > 0:
        poll()
        try:
            return child.wait(min(POLL_SECONDS, left))
        except subprocess.TimeoutExpired:
            continue
    raise InputError(
        f"The layout was stopped after {limit:g} s. Draw less (--detail modules, --block, --node), "
        "raise --time-limit, or write a .dot file, which needs no layout."
    )
