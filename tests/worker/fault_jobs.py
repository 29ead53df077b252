"""Jobs that misbehave, for a real worker to run."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from compiler.base import cache
from compiler.protocol.progress import Step
from compiler.protocol.requests import Job
from compiler.worker.server import JobRunner


def stuck(loaded, progress, settings, limit=None):
    """Start a process, then hang in native code that never lets another thread run."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    progress(Step("Stuck", event=(os.getpid(), child.pid), limit=limit))
    ctypes.PyDLL(None).sleep(300)


def unpicklable(loaded, progress, settings):
    return lambda: None


def namespaces(loaded, progress, settings):
    import torch._dynamo

    return {schema.name.partition("::")[0] for schema in torch._C._jit_get_all_schemas()}


def read_after_truncation(loaded, progress, settings):
    weight = loaded.exported_program(settings).by_name()["p_weight"].meta["weight"].tensor()
    os.truncate(loaded.archive.path, 0)
    return float(weight.sum())


def overwrite(loaded, progress, settings, content):
    """Someone saves over the model while an engine is being built from it."""
    loaded.archive.path.write_bytes(content)
    cache.store("engines", "mixed", b"weights of both files")


@dataclass(frozen=True)
class Misbehave(Job):
    """Unpickling it imports this module in the worker, which then has its handler."""

    how: Callable
    arguments: tuple = ()


def _with_misbehaving(runner, own=JobRunner._handlers):
    return {**own(runner), Misbehave: lambda *given, how, arguments: how(*given, *arguments)}


JobRunner._handlers = _with_misbehaving
