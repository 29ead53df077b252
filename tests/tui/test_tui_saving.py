"""No key costs the user a file."""

from pathlib import Path

import pytest
import torch

from compiler.settings.file import read_settings
from tests.support import session_of
from tests.tui.driving import in_loop, opened

AGREED = '# agreed\nprecision = "bf16"\n'


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with session_of(torch.relu, torch.ones(2)) as session:
        yield session


@pytest.fixture
def file(session):
    path = Path(f"{session.path.stem}.toml")
    path.write_text(AGREED)
    return path


@in_loop
async def test_saving_asks_once_about_a_file_that_was_not_loaded(session, file):
    async with opened(session) as user:
        await user.press("+", "S", "enter", "enter")
        assert "Write over this settings file?" in user.text
        await user.press("n")
        assert file.read_text() == AGREED and "Not saved" in user.bar.text
        await user.press("S", "enter", "y")
        assert read_settings(file) == user.settings and "# agreed" in file.read_text()
        await user.press("+", "S", "enter")
        assert read_settings(file).min_block_size == 7


@in_loop
async def test_saving_into_the_loaded_file_needs_no_answer(session, file):
    async with opened(session, settings_file=file.absolute()) as user:
        await user.press("+", "S", "enter")
        assert read_settings(file).min_block_size == 6


@in_loop
async def test_no_key_writes_over_the_model(session):
    Path("m.dot").symlink_to(session.path)
    before = session.path.read_bytes()
    async with opened(session) as user:
        for key in "Se":
            await user.press(key)
            user.app.screen.query_one("Input").value = "m.dot"
            await user.press("enter")
            assert "an input of this run" in user.text
    assert session.path.read_bytes() == before


@in_loop
async def test_an_excluded_node_is_saved_by_its_selector_and_can_be_included_again(session):
    async with opened(session) as user:
        await user.select("relu")
        await user.press("X", "S", "enter")
    session.settings = read_settings(Path(f"{session.path.stem}.toml"))
    assert session.settings.exclude_nodes[0].startswith("relu@")
    async with opened(session) as user:
        await user.select("relu")
        await user.press("X")
        assert user.settings.exclude_nodes == ()
