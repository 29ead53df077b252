"""The bisect screens, driven by keys."""

import json

import pytest

from compiler.settings.file import read_settings
from compiler.settings.options import Settings
from tests.tui.driving import in_loop, opened
from tools.planted_faults.faults import write_plugin
from trtviz.bisection import Plan
from trtviz.session.session import Session
from trtviz.tui.screens.bisect import BisectScreen

TANH = ("aten.tanh.default", "tanh")


@pytest.fixture
def session(branches, planting, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    planting.plant("wrong", *TANH)
    return Session(branches, in_process=True)


@in_loop
async def test_from_a_wrong_result_to_an_applied_fix_on_a_small_terminal(session, tmp_path):
    async with opened(session, size=(80, 24)) as user:
        await user.press("B")
        for shown in ("Culprit  tanh", "conftest.py", "█ culprit", "keep tanh in PyTorch"):
            assert shown in user.text

        await user.press("e")
        await user.until(lambda: "goes wrong here" in user.text)
        assert "expected" in user.text
        await user.press("j", "j", "j")
        assert "mul  aten.mul" in user.text and "inherited" in user.text
        await user.press("enter")
        assert user.app.screen.graph.node.name == "mul"

        await user.press("S", "enter", "r", "enter")
        [selector] = read_settings(next(tmp_path.glob("*.toml"))).exclude_nodes
        assert selector.startswith("tanh@")
        assert json.loads(next(tmp_path.glob("*/report.json")).read_text())["reproduces"]
        await user.press("a")
        assert user.settings.exclude_nodes == (selector,)
        await user.press("B")
        assert "No fault" in user.text
        await user.press("a")
        assert "There is no fix." in user.text


@in_loop
async def test_going_back_stepping_marking_limiting_and_resuming(session):
    async with opened(session) as user:
        await user.press("B")
        driver = user.app.screen.driver
        await user.press(*"u" * (len(driver.trials) - 3))
        assert "9 of 9 suspect" in user.text and "Paused" in user.text
        await user.press("s")
        assert "4 of 9 suspect" in user.text and driver.trials[-1].verdict == "bad"
        await user.press("g")
        assert "5 of 9 suspect" in user.text and "good*" in user.text

        await user.press("u", "q", "B")
        assert len(driver.trials) == 3 and "Culprit  tanh" in user.text
        assert user.app.screen.driver.trials[:3] == driver.trials
        await user.press("l", *"nowhere", "enter")
        assert "is no block, module, node or range" in user.text
        await user.press("l", *"head", "enter", "space")
        assert "No fault" in user.text


@pytest.mark.parametrize(("fault", "said"), [("crash", "SIGSEGV"), ("hang", "hung")])
@in_loop
async def test_the_screen_carries_on_when_the_builder_is_lost(branches, tmp_path, fault, said):
    plugin = write_plugin(tmp_path / "fault.py", ("plant", fault, *TANH))
    with Session(branches, Settings(imports=plugin, build_timeout=4, runner="emulator")) as session:
        async with opened(session) as user:
            screen = BisectScreen(session, ["linear_1", "tanh"])
            screen.driver.plan = Plan(repeats=1)
            await user.app.push_screen(screen)
            await user.until(lambda: screen.driver.trials)
            await user.tap("?")  # it answers keys while the next trial runs
            assert "Mark the selected trial good" in user.text
            await user.tap("escape")
            await user.rest()
            assert "Culprit  tanh" in user.text and said in user.text
            [(setting, [selector])] = screen.driver.result.fix.items()
            assert setting == "unbuildable_nodes" and selector.startswith("tanh@")


@in_loop
async def test_escape_cancels_a_trial_that_would_never_end(branches, tmp_path):
    plugin = write_plugin(tmp_path / "fault.py", ("plant", "hang", *TANH))
    with Session(branches, Settings(imports=plugin)) as session:
        async with opened(session) as user:
            await user.tap("B")
            await user.until(lambda: "Trial 1: Building" in user.text)
            await user.press("escape")
            assert "The trial was cancelled" in user.text and session.executor.pid is None
            await user.press("escape")
            assert user.app.screen is user.app.main
