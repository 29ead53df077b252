"""Processes that examine one model after another, since starting CUDA takes longer than most."""

import json
import multiprocessing
import tempfile
import time
from pathlib import Path

from tools.sweep.examine import serve

MODELS_EACH = 40
"""After so many, a process makes way for a new one, whose memory is clean."""


class Worker:
    """One is never used again after an error, which may have left the GPU unusable."""

    def __init__(self, target):
        context = multiprocessing.get_context("spawn")  # importing torchao starts CUDA, so no fork
        self._pipe, far = context.Pipe()
        self._process = context.Process(target=serve, args=(far, target), daemon=True)
        self._process.start()
        far.close()
        self._count, self.is_spent = 0, False

    def begin(self, task):
        self._task, self._start = task, time.monotonic()
        self._folder = tempfile.TemporaryDirectory()
        self._pipe.send((task, Path(self._folder.name)))
        self._count += 1

    @property
    def seconds(self):
        return time.monotonic() - self._start

    @property
    def is_done(self):
        """With its model, or for good."""
        return self._pipe.poll()

    def end(self):
        """The model's row. A process that is still at work is stopped."""
        try:
            error, is_sound = ("", self._pipe.recv()) if self.is_done else ("too slow", False)
        except EOFError:
            self._process.join()
            error, is_sound = f"died with {self._process.exitcode}", False
        if not is_sound or self._count >= MODELS_EACH:
            self._process.kill()
            self._process.join()
            self.is_spent = True
        task, path = self._task, Path(self._folder.name, "row")
        row = {"name": task.name, "dynamic": task.dynamic, "step": "export"}
        with self._folder:
            row |= json.loads(path.read_text()) if path.exists() else {}
        row |= {"error": error} if error else {}
        return row | {"precisions": task.precisions, "seconds": round(self.seconds, 1)}
