"""Editing the model with the UI open: reloading, comparing, the editor, and the folder to ship."""

import base64
import gzip
import json
import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import torch

from compiler.base.errors import InputError
from compiler.graph.origin import Frame
from compiler.runtime.manifest import read_manifest
from compiler.settings.options import Settings
from tests.support import export
from tests.tui.driving import in_loop, opened
from trtviz.session.session import Session
from trtviz.tui.model import kept_file
from trtviz.tui.model.editor import editor_command


def first_version(x):
    return (torch.lgamma((x * 2).exp()).cos() * 3).tanh()


def second_version(x):
    return (torch.log((x * 1.0 * 2).exp()).cos() * 3).tanh()


def refused_version(x):
    torch.ops.aten._print("only --trust lowers this")
    return first_version(x)


@cache
def content(function):
    return export(function, torch.linspace(0, 1, 4)).read_bytes()


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.pt2").write_bytes(content(first_version))
    with Session("model.pt2", Settings(min_block_size=1), in_process=True) as session:
        yield session


async def reload(user, data):
    """Written over the old file, as ``torch.export.save`` does."""
    user.reloading._file.wait()
    Path("model.pt2").write_bytes(data)
    await user.tap("R")
    await user.until(lambda: user.app.main.is_mounted and user.pane.size.height)
    await user.rest()


def page_results(path):
    packed = re.search(r'id="data-page">([^<]*)', Path(path).read_text())[1]
    results = json.loads(gzip.decompress(base64.b64decode(packed)))["results"]
    return [section["title"] for section in results]


@in_loop
async def test_a_reload_keeps_the_place_and_settings_and_tells_the_edit(session):
    async with opened(session) as user:
        await user.select("mul_1")
        await user.press("X", "X", "w", "enter")
        assert user.browser.stage == "_run_on_acc_2"
        await reload(user, content(second_version))
        assert user.bar.text.startswith("lgamma is gone: 2 → 1 engines. c compares")
        assert (user.browser.stage, user.selected) == ("_run_on_acc_0", "mul_2")
        assert user.pane.with_weights and user.settings.min_block_size == 1
        await user.press("c")
        for words in ("1 engine must be rebuilt", "outputs DIFFER", "- lgamma = lgamma(exp)"):
            assert words in user.text
        await user.press("enter")
        assert user.app.screen is user.app.main and user.selected == "mul"
        await user.press("u")
        assert user.settings.exclude_nodes == ("mul_2",)
        await user.press("U", "+", "c")
        assert "min_block_size" in user.text and "lgamma" not in user.text


@in_loop
async def test_broken_files_lose_nothing(session):
    async with opened(session) as user:
        await user.press("n", "X")
        whole = content(second_version)
        for broken in (b"", whole[: len(whole) // 2]):
            await reload(user, broken)
            assert "still the old one" in user.bar.text and user.app.session is session
            assert user.selected == "lgamma" and user.engines == 2
        await reload(user, content(refused_version))
        assert "--trust" in user.bar.text and user.settings.exclude_nodes == ("lgamma",)
        await reload(user, whole)
        assert "lgamma is gone: 2 → 1 engines. Dropped --exclude-node lgamma" in user.bar.text
        assert (user.browser.stage, user.selected) == ("partitioned", "log")
        await user.press("c")
        assert "outputs DIFFER" in user.text


@in_loop
async def test_a_setting_that_the_old_version_never_had_is_not_taken_for_the_edit(session):
    async with opened(session) as user:
        user.reloading._file.wait()
        Path("model.pt2").write_bytes(content(second_version))
        await user.press("F")
        assert "has changed" in user.bar.text
        await user.tap("R")
        await user.until(lambda: user.bar.text.startswith("2 nodes added, 1 removed. c compares"))
        await user.press("c")
        assert "lgamma is gone: 2 → 1 engines" in user.text
        assert user.app.screen.found.old.partition.settings.precision == "fp16"


@in_loop
async def test_a_file_too_large_to_keep_is_compared_as_far_as_it_can_be(session, monkeypatch):
    monkeypatch.setattr(kept_file, "LARGEST_BYTES", 10)
    async with opened(session) as user:
        await reload(user, content(second_version))
        await user.press("c")
        assert "lgamma is gone" in user.text and "the old file was not kept" in user.text


@in_loop
async def test_an_html_map_holds_the_results_of_the_current_settings(session):
    async with opened(session) as user:
        await reload(user, content(second_version))
        await user.press("c", "escape", "+", "-", "c", "escape", "v", "escape", "B", "q")
        await user.tap("e", "ctrl+a", "ctrl+k", *"a.html")
        assert "It also holds: the edit, compare, verify, bisect." in user.text
        await user.press("enter", "+")
        await user.tap("e", "ctrl+a", "ctrl+k", *"b.html")
        await user.press("enter")
    titles = ["Changes since model.pt2", "Comparison", "Verify: passed", "Bisect"]
    assert page_results("a.html") == titles and page_results("b.html") == []


@in_loop
async def test_the_folder_to_ship_is_written_but_not_over_a_strangers_file(session):
    Path("theirs").mkdir()
    Path("theirs/manifest.json").write_text("mine")
    async with opened(session) as user:
        await user.press(">", "enter")
        assert "Wrote 2 engines to model-built" in user.bar.text
        await user.tap(">", *"theirs")
        await user.press("enter")
        assert "Choose another folder" in user.bar.text
    assert "--min-block-size" in read_manifest(Path("model-built")).flags
    assert [path.read_text() for path in Path("theirs").iterdir()] == ["mine"]


@in_loop
async def test_the_editor_gets_the_source_line(session, monkeypatch):
    monkeypatch.setenv("EDITOR", shlex.join(["sh", "-c", 'printf "%s\\n" "$@" >given', "editor"]))
    async with opened(session, view_only=True) as user:
        await user.tap("L")
        assert "no source line" in user.bar.text
        session.path.touch()
        await user.tap("j", "R")
        await user.until(lambda: "No node changed" in user.bar.text)
        await user.tap("L")
        line, file = Path("given").read_text().splitlines()
        assert (
            Path(file).read_text().split("\n")[int(line) - 1].strip()
            == user.pane.node.origin.source.code
        )
        monkeypatch.setenv("EDITOR", "no-such-editor")
        await user.tap("L")
        assert "Cannot run no-such-editor" in user.bar.text


@pytest.mark.parametrize(
    ("editor", "words"),
    [
        ("nvim -p", ["nvim", "-p", "+3", "FILE"]),
        ("/opt/bin/code --wait", ["/opt/bin/code", "--wait", "--goto", "FILE:3"]),
        ("hx", ["hx", "FILE:3"]),
        ("pycharm.sh", ["pycharm.sh", "--line", "3", "FILE"]),
    ],
)
def test_each_editor_gets_its_syntax_and_a_path_that_is_no_option(
    editor, words, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDITOR", editor)
    name = "-c $(touch x); {line}.py"
    (tmp_path / name).write_text("# two lines\n# were added\n  y = x + 1\n")
    expected = [word.replace("FILE", str(tmp_path / name)) for word in words]
    for file in (name, f"/another/machine/{name}"):
        assert editor_command(Frame(file, 1, "forward", "y = x + 1"), Path("m.pt2")) == expected


def test_the_editor_is_given_only_source_files(tmp_path, monkeypatch):
    monkeypatch.setenv("EDITOR", "vi")
    (tmp_path / "notes.txt").write_text("private")
    for file in (tmp_path / "notes.txt", tmp_path, "+!true", "a\0.py", "x" * 5000, "<string>"):
        with pytest.raises(InputError, match="no Python source"):
            editor_command(Frame(str(file), 1, "forward", "y = x"), tmp_path / "m.pt2")
    monkeypatch.delenv("EDITOR")
    monkeypatch.delenv("VISUAL", raising=False)
    with pytest.raises(InputError, match="No editor is set"):
        editor_command(Frame(__file__, 1, "", ""), tmp_path / "m.pt2")
