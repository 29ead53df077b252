"""Changing settings, building and verifying."""

import pytest
import torch
from torch.export import Dim

from compiler.protocol.timings import LayerTime, Profile, Timing
from compiler.settings.file import read_settings
from compiler.settings.options import OPTIONS, Settings
from tests.support import session_of
from tests.tui.driving import in_loop, opened
from tests.tui.tui_models import split_session
from trtviz.profiling import keep_profile


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with split_session(tmp_path) as session:
        yield session


def states(user):
    return [user.workspace.engine_state(b.name) for b in user.workspace.partition.engines]


async def fill_in(user, name, *keys):
    user.app.screen.fields[name].focus()
    await user.tap("ctrl+u" if len(keys) > 1 else "f12", *keys)


@in_loop
async def test_partition_settings_answer_without_the_worker_and_undo(session, monkeypatch):
    async with opened(session) as user:
        monkeypatch.setattr(session, "executor", None)
        await user.tap(*"----")
        assert user.engines == 3
        assert user.bar.text.startswith("2 → 3 engines, 1 node joined TensorRT")
        await user.select("relu_1")
        history = [user.settings]
        for key, moved in (("X", {"relu_1"}), ("m", {"linear_1", "add_1"}), ("p", set())):
            before = set(user.workspace.partition.reasons)
            await user.tap(key)
            assert user.workspace.partition.reasons.keys() - before == moved
            history.append(user.settings)
        await user.tap("x")
        assert user.settings.exclude_ops == ("aten.relu.default",) and user.selected == "relu_1"
        for settings in reversed(history):
            await user.tap("u")
            assert user.workspace.partition.settings == settings
        await user.tap("U")
        assert user.settings == history[1]
        monkeypatch.undo()


@in_loop
async def test_a_key_takes_back_an_exclusion_however_it_was_spelt(tmp_path):
    async with opened(split_session(tmp_path, exclude_ops=("ReLU", "rleu"))) as user:
        assert "rleu matches nothing" in user.bar.text
        await user.select("relu")
        await user.tap("x")
        assert user.settings.exclude_ops == ("rleu",)


@in_loop
async def test_the_table_of_ops_excludes_and_filters(session):
    async with opened(session) as user:
        await user.tap("o")
        assert "2 no converter" in user.text
        await user.tap("G", "x")
        op = user.app.screen.counts[-1].op
        assert user.settings.exclude_ops == (op,) and "1 excluded" in user.text
        await user.tap("enter")
        assert {row.op for row in user.pane.view.listing.rows} == {op}


@in_loop
async def test_the_form_lowers_again_and_refuses_bad_values(session):
    async with opened(session) as user:
        await user.tap("s")
        assert user.app.screen.fields.keys() == OPTIONS.keys() - {"program"}
        await fill_in(user, "max_output_threshold", *"lots")
        await user.tap("enter")
        assert "max_output_threshold must be a number" in user.text
        await fill_in(user, "max_output_threshold", *"inf")
        await fill_in(user, "fp32_ops", *"tanh, exp")
        await fill_in(user, "precision", "right")
        await fill_in(user, "validate_passes", "space")
        await user.press("enter")
        assert user.workspace.partition.settings.differences() == {
            "precision": "fp16",
            "fp32_ops": ("tanh", "exp"),
            "max_output_threshold": float("inf"),
            "validate_passes": True,
        }
        assert " ✓ " in next(line for line in user.text.split("\n") if " autocast " in line)
        await user.select("tanh")
        assert user.pane.node.note and user.pane.node.note in user.browser.inspector.text
        await user.tap("O")
        assert [user.pane.view.badges[name].text for name in ("tanh", "relu")] == ["f32", "f16"]
        await user.tap("u")
        assert user.workspace.partition.settings == Settings()


@in_loop
async def test_a_setting_that_cannot_be_lowered_can_be_undone(session):
    async with opened(session) as user:
        await user.tap("s")
        await fill_in(user, "skip_passes", *"nonesuch")
        await user.press("enter")
        assert user.workspace.partition is None and user.browser.stage == "exported"
        assert "nonesuch" in user.bar.text and "u undoes" in user.bar.text
        await user.tap("u")
        assert user.engines == 2 and user.browser.stage == "partitioned"


@in_loop
async def test_the_form_shows_and_checks_dynamic_ranges():
    dynamic = [{0: Dim("batch", min=2, max=16)}]
    session = session_of(torch.relu, torch.randn(4, 3), dynamic=dynamic)
    label = session.exported.symbols[0].label
    async with opened(session, size=(100, 60)) as user:
        await user.tap("s")
        assert f"{label}=2:4:16" in user.text
        await fill_in(user, "shape_ranges", *f"{label}=2:99")
        await user.tap("enter")
        assert "was exported for sizes 2 to 16" in user.text
        await user.press("backspace", "enter")
        assert [span.max for span in session.ranges().values()] == [9]


@in_loop
async def test_settings_are_saved_and_offered_again(session, tmp_path):
    async with opened(session) as user:
        assert "resume" not in user.text
        await user.tap("+", "p", "S", "enter")
    chosen, session.settings = session.settings, Settings()
    assert read_settings(tmp_path / "split.toml") == chosen != Settings()
    async with opened(session) as user:
        assert "--min-block-size 6" in user.bar.text and user.settings == Settings()
        await user.tap("r")
        assert user.workspace.partition.settings == chosen


@in_loop
async def test_the_settings_are_copied_as_a_torch_tensorrt_script(session):
    async with opened(session) as user:
        await user.press("+", "p", "C")
        for argument in ("min_block_size=6", "use_fast_partitioner=False"):
            assert argument in user.app.clipboard and argument in user.text
        compile(user.app.clipboard, "copied", "exec")


@in_loop
async def test_only_changed_engines_are_stale_and_built_again(session):
    async with opened(session) as user:
        assert states(user) == ["unbuilt", "unbuilt"]
        await user.press("b")
        assert states(user) == ["built", "built"] and "✓ 2 built" in user.text
        await user.select("tanh")
        await user.tap("X")
        assert states(user) == ["built", "stale"]
        await user.press("b")
        assert "1 built" in user.bar.text and "1 reused" in user.bar.text
        await user.tap("E", "g")
        assert "x f32[2,4]" in user.text and "exp f32[2,4]" in user.text
        await user.tap("enter")
        assert user.browser.stage == "_run_on_acc_0"


@in_loop
async def test_verifying_and_errors_say_that_they_are_emulated(tmp_path):
    async with opened(split_session(tmp_path, runner="emulator")) as user:
        await user.press("v")
        assert "Verification passed in the emulator" in user.text and "acc_2" in user.text
        await user.press("escape", "O", "O", "O")
        assert "emulated" in user.bar.text and "relu" in user.pane.view.badges
        await user.tap("+")
        assert not user.pane.view.badges


@in_loop
async def test_a_saved_profile_becomes_an_overlay(session):
    timing, layer = Timing(1, 1, 1, 1), LayerTime("_run_on_acc_0", "fused", 3.0, ("linear", "relu"))
    profile = Profile("Some GPU", "", (), timing, timing, False, {}, (layer,))
    keep_profile(session, session.settings, profile)
    async with opened(session) as user:
        await user.press("O", "O")
        assert user.text.count("1.50 ms") == 2 and "Some GPU" in user.bar.text


@in_loop
async def test_keys_open_the_other_screens(session, tmp_path):
    async with opened(session) as user:
        await user.tap("+")
        for key, name in {"a": "AdviceScreen", "c": "CompareScreen", "P": "ProfileScreen"}.items():
            await user.press(key)
            assert type(user.app.screen).__name__ == name
            await user.press("escape")
        await user.press("a")
        user.app.screen.dismiss(Settings(min_block_size=1))
        await user.until(lambda: user.engines == 3)
        await user.tap("u")
        assert user.settings.min_block_size == 6
        await user.press("e", "enter")
        await user.until(lambda: list(tmp_path.glob("split*")) != [session.path])
