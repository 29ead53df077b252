"""Killed processes and changed files: a clear message or a recovery, and nothing left behind."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from compiler.base import cache
from compiler.base.errors import CheckFailed, InputError
from compiler.program.trust import COMPUTING_NAMESPACES, REFUSED_NAMESPACES
from compiler.settings.options import Settings
from tests.support import export
from tests.worker import fault_jobs
from tests.worker.fault_jobs import Misbehave
from trtviz.session.executors import Cancelled, WorkerLost
from trtviz.session.session import Session

PATIENCE = 60


@pytest.fixture
def path():
    return export(nn.Linear(200, 200), torch.ones(200))


@pytest.fixture(scope="module")
def other():
    return export(nn.Linear(200, 201), torch.ones(200)).read_bytes()


def assert_gone(pids):
    """An orphan stays a zombie where the first process reaps none, as in some containers."""
    for _ in range(PATIENCE * 20):
        if not any(map(_is_running, pids)):
            return
        threading.Event().wait(0.05)
    for pid in filter(_is_running, pids):
        os.kill(pid, signal.SIGKILL)
    pytest.fail("a process was left behind")


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("moment", ["Importing torch", "Stuck"])
def test_a_killed_worker_is_reported_with_what_it_was_doing(path, moment):
    pids = []

    def kill(step):
        if step.text == moment:
            pids.extend(step.event or [session.executor.pid])
            os.kill(session.executor.pid, signal.SIGKILL)

    with Session(path) as session:
        with pytest.raises(WorkerLost, match=f"died of SIGKILL .* during: {moment}"):
            session.run(Misbehave(fault_jobs.stuck), kill)
        assert_gone(pids)


def test_one_session_outlives_a_hang_a_cancel_and_an_idle_death(path):
    with Session(path) as session:
        with pytest.raises(Cancelled):
            session.lowering(progress=lambda _: session.cancel())
        steps = []
        with pytest.raises(WorkerLost, match=r"Stuck hung: it was stopped after 0.1 s"):
            session.run(Misbehave(fault_jobs.stuck, (0.1,)), steps.append)
        assert_gone(steps[-1].event)
        with pytest.raises(CheckFailed, match=r"Unexpected .*lambda"):
            session.run(Misbehave(fault_jobs.unpicklable))
        os.kill(pid := session.executor.pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert session.partition().snapshot.ops[0].name == "linear"
        # A fresh process knows only torch's own ops. The trust check must have a verdict on each.
        assert session.run(Misbehave(fault_jobs.namespaces)) <= {
            *COMPUTING_NAMESPACES,
            *REFUSED_NAMESPACES,
        }
        pid = session.executor.pid
    assert not _is_running(pid)


FRONT = """
import signal, sys
from trtviz.cli.call import Call
from trtviz.cli.main import main
from trtviz.session.session import Session

def tell(call, step):
    if step.text == sys.argv[2]:
        print(*step.event or [call.session.executor.pid], flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)  # whatever started the tests
signal.signal(signal.SIGHUP, signal.SIG_DFL)
Call.progress = tell
from tests.worker.fault_jobs import Misbehave, stuck
Session._lower = lambda self, settings, progress: self.run(Misbehave(stuck), progress)
sys.exit(main(["report", sys.argv[1]]))
"""


@pytest.mark.parametrize(
    ("number", "moment", "status", "words"),
    [
        (signal.SIGKILL, "Stuck", -signal.SIGKILL, ""),
        (signal.SIGKILL, "Importing torch", -signal.SIGKILL, ""),
        (signal.SIGHUP, "Importing torch", -signal.SIGHUP, ""),
        (signal.SIGINT, "Importing torch", 130, "trtviz: Interrupted.\n"),
    ],
)
def test_no_process_outlives_the_front(path, number, moment, status, words):
    command, pipe = [sys.executable, "-c", FRONT, str(path), moment], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as front:
        pids = [int(word) for word in front.stdout.readline().split()]
        front.send_signal(number)
        assert (front.communicate(timeout=PATIENCE)[1], front.returncode) == (words, status)
    assert pids
    assert_gone(pids)


def _replace(path, content):
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("lowered", [False, True])
@pytest.mark.parametrize(
    "change",
    [_replace, Path.write_bytes, lambda path, _: path.write_bytes(b"PK"), lambda p, _: p.unlink()],
    ids=["replaced", "overwritten", "half written", "deleted"],
)
def test_a_model_that_changes_while_open_is_never_mixed_with_the_old(path, other, change, lowered):
    with Session(path, Settings(min_block_size=1), in_process=True) as session:
        shown = session.exported.snapshot
        if lowered:
            session.partition()
        change(path, other)
        with pytest.raises(InputError, match="has changed since it was opened"):
            session.build()
        assert session.snapshot("exported") is shown


def test_a_graph_read_late_is_the_one_that_was_opened_or_none(path, other):
    with Session(path) as session:
        _replace(path, other)
        assert session.exported.snapshot["linear"].value.shape == (200,)
    with Session(path) as session:
        path.write_bytes(other[:-100] + other)
        with pytest.raises(InputError, match="has changed"):
            _ = session.exported


def test_an_engine_built_while_the_model_was_overwritten_is_not_kept(path, other):
    with Session(path, in_process=True) as session, pytest.raises(InputError, match="has changed"):
        session.run(Misbehave(fault_jobs.overwrite, (other,)))
    assert cache.fetch("engines", "mixed") is None


def test_a_file_cut_short_during_a_job_is_called_changed(path):
    with Session(path) as session, pytest.raises(InputError, match="has changed"):
        session.run(Misbehave(fault_jobs.read_after_truncation))


def test_an_import_that_failed_is_tried_afresh(path, tmp_path):
    plugin = tmp_path / "broken_plugin.py"
    plugin.write_text("1 / 0")
    with Session(path, Settings(imports=str(plugin)), in_process=True) as session:
        for _ in range(2):
            with pytest.raises(InputError, match=r"broken_plugin.py failed with ZeroDivisionError"):
                session.lowering()
