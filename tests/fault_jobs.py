"""Jobs that misbehave, for a real worker to run."""

import ctypes
import os
import subprocess
import sys

from compiler import cache
from compiler.progress import Step


def stuck(bench, progress, settings, limit=None):
    """Start a process, then hang in native code that never lets another thread run."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    progress(Step("Stuck", detail=(os.getpid(), child.pid), limit=limit))
    ctypes.PyDLL(None).sleep(300)


def unpicklable(bench, progress, settings):
    return lambda: None


def namespaces(bench, progress, settings):
    import torch._dynamo

    return {schema.name.partition("::")[0] for schema in torch._C._jit_get_all_schemas()}


def read_after_truncation(bench, progress, settings):
    weight = bench.exported_program(settings).by_name()["p_weight"].meta["weight"].tensor()
    os.truncate(bench.archive.path, 0)
    return float(weight.sum())


def overwrite(bench, progress, settings, content):
    """Someone saves over the model while an engine is being built from it."""
    bench.archive.path.write_bytes(content)
    cache.store("engines", "mixed", b"weights of both files")
