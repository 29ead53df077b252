"""Judges samples in worker processes, so that one that crashes or hangs costs only itself."""

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections import deque
from multiprocessing.connection import wait
from typing import NamedTuple

SAMPLE_SECONDS = 60
START_SECONDS = 600


class Task(NamedTuple):
    name: str
    dtype: str
    index: int


class Record(NamedTuple):
    name: str
    dtype: str
    index: int
    sample: str
    kind: str
    detail: str


def _serve(connection, options):
    os.environ["OMP_NUM_THREADS"] = "1"
    if not options.verbose:  # export and the builder both write straight to the terminal
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    import torch

    from compiler.device.gpus import pick_runner, target_gpu
    from compiler.device.library import load_library
    from compiler.settings.options import Settings
    from tools.opinfo import harness

    runner = pick_runner(Settings(runner=options.runner))
    setup = {
        "runner": target_gpu() if runner == "gpu" else "emulator",
        "versions": f"torch {torch.__version__}, {load_library().title}",
    }
    connection.send(("ready", setup, {dtype: harness.names_for(dtype) for dtype in options.dtypes}))
    while task := connection.recv():
        found = harness.samples(task.name, task.dtype)
        if task.index >= len(found):
            connection.send(("skipped",))
            continue
        connection.send(("started", len(found), harness.describe(found[task.index])))
        with tempfile.TemporaryDirectory() as os.environ["TRTVIZ_CACHE_DIR"]:
            outcome = harness.judge(*task, runner, options.build)
        # A CUDA fault would fail every later sample of this process.
        connection.send(("done", *outcome, runner == "gpu" and not _cuda_works(torch)))


def _cuda_works(torch):
    with contextlib.suppress(RuntimeError):
        return torch.ones(1, device="cuda").item() == 1
    return False


class Worker:
    def __init__(self, options):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, options), daemon=True)
        self.process.start()
        theirs.close()
        self.is_ready, self.task, self.sample = False, None, ""
        self.deadline = time.monotonic() + START_SECONDS

    def give(self, task):
        self.task, self.sample = task, ""
        self.deadline = time.monotonic() + SAMPLE_SECONDS
        self.connection.send(task)

    @property
    def is_idle(self):
        return self.is_ready and self.task is None

    def message(self):
        """What it has said, if anything, or what became of it."""
        try:
            if self.connection.poll():
                return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            return "lost", f"the process died with status {self.process.exitcode}"
        is_late = not self.is_idle and time.monotonic() > self.deadline
        return ("lost", f"it hung for {SAMPLE_SECONDS} s") if is_late else None

    def stop(self):
        self.process.kill()
        self.process.join()


class Pool:
    """Each entry's first sample goes before any second one, so a time limit cuts evenly."""

    def __init__(self, options):
        self.options, self.queue, self.setup = options, deque(), None
        self.workers = [Worker(options) for _ in range(options.jobs)]

    def records(self):
        end = time.monotonic() + self.options.time_limit
        try:
            while time.monotonic() < end and not self.is_finished:
                wait([worker.connection for worker in self.workers], timeout=1)
                for worker in list(self.workers):
                    if message := worker.message():
                        yield from getattr(self, f"_{message[0]}")(worker, *message[1:]) or ()
                for worker in self.workers:
                    if worker.is_idle and self.queue:
                        worker.give(self.queue.popleft())
        finally:
            for worker in self.workers:
                worker.stop()

    @property
    def is_finished(self):
        return self.setup and not self.queue and not any(worker.task for worker in self.workers)

    def _ready(self, worker, setup, names):
        worker.is_ready = True
        if self.setup is None:
            self.setup, only = setup, set(self.options.only)
            if unknown := only.difference(*names.values()):
                raise SystemExit(f"OpInfo has no such entry for these dtypes: {sorted(unknown)}")
            for dtype, found in names.items():
                self.queue += (Task(name, dtype, 0) for name in found if not only or name in only)

    def _started(self, worker, count, sample):
        worker.sample = sample
        if worker.task.index + 1 < min(count, self.options.samples):
            self.queue.append(worker.task._replace(index=worker.task.index + 1))

    def _skipped(self, worker):
        worker.task = None

    def _done(self, worker, kind, detail, is_spoilt):
        task, worker.task = worker.task, None
        if is_spoilt:
            self._replace(worker)
        return [Record(*task, worker.sample, kind, detail)]

    def _lost(self, worker, cause):
        if not worker.is_ready:
            raise SystemExit(f"A worker could not start: {cause}. --verbose shows its output.")
        self._replace(worker)
        return [Record(*worker.task, worker.sample, "wrong", cause)] if worker.task else []

    def _replace(self, worker):
        worker.stop()
        self.workers[self.workers.index(worker)] = Worker(self.options)
