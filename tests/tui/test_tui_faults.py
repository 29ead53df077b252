"""Whatever goes wrong, the UI and the settings stay, and a message says what to do."""

import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
from functools import partialmethod

import psutil
import pytest
import torch
from torch import nn

from compiler.base.errors import InputError
from compiler.convert import families, registry  # noqa: F401  (families fills the registry)
from compiler.protocol.progress import Step
from compiler.settings.options import Settings
from tests.support import export
from tests.tui.driving import PATIENCE_SECONDS, in_loop, opened
from tests.tui.tui_models import split_file, split_session
from tools.planted_faults import faults
from trtviz.session.executors import Cancelled
from trtviz.session.session import Session
from trtviz.tui.app import TrtvizApp, run_tui
from trtviz.tui.main_screen import MainScreen

HOSTILE = "[red]<a&'b\">\\[/]\x1b[31m"
SHOWN = "[red]<a&'b\">\\[/]\\x1b[31m"


@in_loop
async def test_cancelling_and_a_killed_worker_cost_only_the_job(tmp_path):
    with split_session(tmp_path, in_process=False) as session:
        async with opened(session, rest=False) as user:
            assert "dropout" in user.text and user.browser.stage == "exported"
            await user.until(lambda: session.executor.pid)
            first = session.executor.pid
            await user.tap("+")
            await user.press("escape")
            assert user.bar.text.startswith("! Lowering was cancelled. R tries again")
            assert not psutil.pid_exists(first)

            await user.tap("R")
            await user.until(lambda: session.executor.pid)
            os.kill(session.executor.pid, signal.SIGKILL)
            await user.rest()
            assert "died of SIGKILL" in user.bar.text and "R tries again" in user.bar.text
            assert user.settings.min_block_size == 6

            await user.tap("R", "n")
            await user.rest()
            assert not user.workspace.failure
            assert user.engines == 2 and user.selected == "lgamma"


@in_loop
async def test_a_failed_build_is_marked_and_bisected_to_its_node(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
    faults.plant("build", "aten.relu.default", "relu_3")
    async with opened(split_session(tmp_path)) as user:
        await user.press("b")
        assert "✓ 1 built ✗ 1 failed" in user.text and "acc_2 failed" in user.bar.text
        await user.press("E", "B")
        await user.until(lambda: type(user.app.screen).__name__ == "BisectScreen")
        await user.rest()
        await user.press("a")
        await user.until(lambda: user.settings.unbuildable_nodes)
        assert user.workspace.partition.reasons["relu_3"].code == "build_failed"


@in_loop
async def test_a_build_can_be_cancelled(tmp_path, monkeypatch):
    def build_until_cancelled(job, progress, *_, **__):
        progress(Step("Building _run_on_acc_0", 0, 2))
        stop.wait()
        raise Cancelled("Cancelled.")

    session, stop = split_session(tmp_path), threading.Event()
    async with opened(session) as user:
        monkeypatch.setattr(session, "run", build_until_cancelled)
        monkeypatch.setattr(session, "cancel", stop.set)
        await user.tap("b", "n", "+")
        await user.until(lambda: "0/2" in user.text)
        assert user.selected == "lgamma" and user.workspace.is_settled
        await user.press("escape")
        assert user.bar.text.startswith("! Building was cancelled")


@in_loop
async def test_a_user_who_has_moved_is_left_in_place(tmp_path, monkeypatch):
    session, go = split_session(tmp_path), threading.Event()
    run = session.run
    monkeypatch.setattr(session, "run", lambda *arguments: go.wait() and run(*arguments))
    async with opened(session, rest=False) as user:
        await user.tap("j", "j")
        go.set()
        await user.rest()
        assert (user.browser.stage, user.selected, user.engines) == ("exported", "dropout", 2)


@in_loop
async def test_view_only_starts_no_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with split_session(tmp_path, in_process=False) as session:
        monkeypatch.setattr(session, "run", lambda *_, **__: pytest.fail("It ran a job."))
        async with opened(session, view_only=True) as user:
            await user.select("lgamma")
            for key in "]n+xXmpFsbvBaPoE":
                user.bar.clear()
                await user.press(key)
                assert "View only" in user.bar.text, key
            await user.press(*"OOOORuct", "escape", "e", "enter")
            await user.until(lambda: list(tmp_path.glob("split*")) != [session.path])
            assert session.executor.pid is None and user.settings == Settings()


@in_loop
async def test_a_model_that_cannot_be_lowered_is_still_browsed(tmp_path, monkeypatch):
    def refuse(*_):
        raise InputError("The op [mine]::clip is unknown. Pass --import.")

    session = split_session(tmp_path)
    monkeypatch.setattr(session, "run", refuse)
    async with opened(session) as user:
        assert "No partition. The op [mine]::clip is unknown" in user.text
        await user.select("lgamma")
        await user.press("b")
        assert "Pass --import" in user.bar.text and "tui_models.py:" in user.text


@in_loop
async def test_a_replaced_file_is_told_and_reloaded(tmp_path):
    session = split_session(tmp_path, min_block_size=1)
    async with opened(session) as user:
        shutil.move(export(torch.cos, torch.randn(2)), session.path)
        user.app.main.check_files()
        assert "has changed on disk" in user.bar.text and user.engines == 3
        await user.tap("R")
        await user.until(lambda: user.workspace.partition)
        assert [node.name for node in user.workspace.partition.snapshot.ops] == ["cos"]
        assert user.settings.min_block_size == 1


@in_loop
async def test_hostile_names_show_literally(tmp_path):
    program = torch.export.export(nn.Sequential(nn.ReLU(), nn.Tanh()), (torch.randn(2),))
    for node in program.graph.nodes:
        if node.op == "call_function":
            node.meta["nn_module_stack"] = {"key": (HOSTILE, "Kind")}
            node.meta["stack_trace"] = f'  File "{HOSTILE}.py", line 1, in f\n    {HOSTILE}\n'
    torch.export.save(program, tmp_path / "plain.pt2")
    path = (tmp_path / "plain.pt2").rename(tmp_path / "[bold]\x1b.pt2")
    async with opened(Session(path, in_process=True), size=(200, 50)) as user:
        assert "[bold]\\x1b.pt2" in user.text
        for keys in ("j", "m", "t", "s", "W", "Y", ("z", "z"), ("/", *"[red]", "enter")):
            await user.press(*keys)
            assert SHOWN in user.text and "\x1b" not in user.text + user.app.clipboard, keys
            if user.app.screen is not user.app.main:
                await user.tap("escape")
        assert user.settings.exclude_modules == (HOSTILE,)


def read_until(terminal, text):
    output = b""
    while text not in output:
        assert select.select([terminal], [], [], PATIENCE_SECONDS)[0], output
        output += os.read(terminal, 65536)


@pytest.mark.parametrize("ending", ["ctrl+c", "SIGTERM", "SIGHUP"])
def test_every_ending_restores_the_terminal_and_leaves_no_process(ending, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    modes, path = termios.tcgetattr(theirs), shutil.copy(split_file(), tmp_path)
    script = "import sys, trtviz.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", script, path], **streams) as front:
        try:
            read_until(ours, b"Importing torch")
            children = psutil.Process(front.pid).children()
            if ending == "ctrl+c":
                os.write(ours, b"\x03")
            else:
                front.send_signal(getattr(signal, ending))
            read_until(ours, b"\x1b[?1049l")
            assert front.wait(PATIENCE_SECONDS) == 0
        finally:
            front.kill()
    assert termios.tcgetattr(theirs) == modes
    assert children and not psutil.wait_procs(children, timeout=5)[1]
    os.close(ours)
    os.close(theirs)


def test_a_bug_in_the_ui_is_raised_for_the_command_line_to_tell(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(MainScreen, "on_mount", lambda screen: 1 / 0)
    monkeypatch.setattr(TrtvizApp, "run", partialmethod(TrtvizApp.run, headless=True))
    with pytest.raises(ZeroDivisionError):
        run_tui(split_session(tmp_path), view_only=True)
    assert "Traceback" not in capfd.readouterr().err
