"""The advice, compare, profile and export screens, driven by keys."""

import asyncio
import re
import threading
from contextlib import asynccontextmanager
from functools import wraps

import pytest
from textual.app import App

from compiler.protocol.timings import Candidate, Timing
from compiler.settings.options import Settings
from tests.maps.map_support import Picture, Written, chain, made_up_profile
from tests.page.browsing import data_in
from tests.support import needs_dot
from trtviz import profiling
from trtviz.maps import FORMATS
from trtviz.maps import export as exporting
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import plain
from trtviz.tui.kit.theme import DARK
from trtviz.tui.screens import profile
from trtviz.tui.screens.advice import AdviceScreen
from trtviz.tui.screens.compare import CompareScreen
from trtviz.tui.screens.export import ExportScreen
from trtviz.tui.screens.profile import ProfileScreen

RUN = ("sin", "cos", "tanh")
MODEL = chain(*RUN, "lgamma", "exp", "lgamma", *RUN, "erf", *RUN)
OPEN = "still open"


class Host(App):
    answer = OPEN

    def __init__(self):
        super().__init__()
        self.register_theme(DARK)
        self.theme = DARK.name

    @property
    def text(self):
        views = self.screen.query(LineView)
        return "\n".join(plain(line) for view in views for line in view.visible_lines())

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()
        while any(bar.jobs for bar in self.screen.query(JobBar)):
            await self.pilot.pause(0.01)
        await self.pilot.pause()


@asynccontextmanager
async def showing(screen):
    app = Host()
    async with app.run_test(size=(80, 24)) as app.pilot:
        await app.push_screen(screen, lambda answer: setattr(app, "answer", answer))
        await app.press()
        yield app


def driven(test):
    return wraps(test)(lambda **given: asyncio.run(asyncio.wait_for(test(**given), 60)))


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(profile, "gpu_name", lambda: None)
    return Written(MODEL, min_block_size=3, exclude_ops="erf")


@driven
async def test_advice_ranks_blockers_and_picking_a_size_applies_it(session):
    async with showing(AdviceScreen(session)) as app:
        for words in ("3 engines become 2", "Rewrite lgamma.", "model.py:7  y = f(x)", "◂ now"):
            assert words in app.text
        await app.press("enter")
        assert app.answer == OPEN and "more than a setting" in app.text
        await app.press("shift+tab", "k", "enter")
    assert app.answer == session.settings.replace(min_block_size=1)


@driven
async def test_advice_lifts_an_exclusion(session):
    async with showing(AdviceScreen(session)) as app:
        await app.press("j", "enter")
    assert app.answer == Settings(min_block_size=3)


@driven
async def test_compare_shows_both_sides_loads_a_file_and_chooses(session, tmp_path):
    (tmp_path / "o").write_text('min_block_size = 1\nexclude_nodes = "[red]"')
    async with showing(CompareScreen(session, Settings(min_block_size=3))) as app:
        assert "3 → 2 engines" in app.text and "In current: The op erf" in app.text
        await app.press("o", "x", "enter")
        assert "Cannot read the settings file" in app.text
        await app.press("o", "o", "enter")
        assert "[red]" in app.text and "1 stranded node: exp" in app.text
        await app.press("2")
    assert app.answer == Settings(min_block_size=1, exclude_nodes="[red]")


@driven
async def test_with_no_gpu_there_are_counts_until_a_profile_is_opened(session, tmp_path):
    measured = made_up_profile(session, sin_0=0.75, lgamma_3=0.25)
    profiling.write_profile(measured, tmp_path / "p")
    async with showing(ProfileScreen(session)) as app:
        await app.press("r")
        assert "no GPU" in app.text and "acc_0" in app.text and not re.search(r"\bms\b", app.text)
        await app.press("o", "p", "enter")
        for words in ("4.00× eager", "75.0%", "sin_0", "block.0", "model.py:7"):
            assert words in app.text
        await app.press("tab", "s", "q", "enter")
        assert "0.250 ms" in app.text
    assert profiling.read_profile(tmp_path / "q") == profiling.saved_profile(session) == measured


@driven
async def test_tuning_offers_only_candidates_that_verify(session, monkeypatch):
    best = session.settings.replace(partitioner="global")
    found = Candidate("global", 3, 3, Timing(1, 1, 1, 1)), Candidate("adjacency", 1, 4, None, "NaN")
    tuned = made_up_profile(session, sin_0=1.0)._replace(candidates=found)
    monkeypatch.setattr(profile, "gpu_name", lambda: "Test GPU")
    monkeypatch.setattr(profiling, "tune", lambda session, progress: (best, tuned))
    async with showing(ProfileScreen(session)) as app:
        await app.press("t")
        await app.press("j", "enter")
        assert app.answer == OPEN and "✗ NaN" in app.text
        await app.press("k", "enter")
    assert app.answer == best


@needs_dot
@driven
async def test_enter_writes_the_offered_svg_without_lowering(session, tmp_path, monkeypatch):
    monkeypatch.delattr(session, "written")
    async with showing(ExportScreen(session, "exported", "x")) as app:
        await app.press("enter")
    assert app.answer is None
    assert "lgamma_3" in Picture(tmp_path / f"{session.path.stem}-exported.svg").text


@driven
async def test_the_choices_change_the_map_and_its_name(session, tmp_path):
    session.partition()
    async with showing(ExportScreen(session, "partitioned", "exp_4")) as app:
        await app.press("tab", "left", "down", "down", "right", "down", "right")
        await app.press("enter")
    written = (tmp_path / f"{session.path.stem}-gpu_1-precision.dot").read_text()
    assert "block gpu_1" in written and "Overlay" in written


@driven
async def test_the_dialog_writes_an_interactive_map(session, tmp_path):
    async with showing(ExportScreen(session, "partitioned", None)) as app:
        await app.press(*["down"] * 4, *["right"] * FORMATS.index("html"))
        await app.press("enter")
    assert data_in(tmp_path / f"{session.path.stem}.html")["page"]["blockers"]


@driven
async def test_escape_cancels_the_layout_and_then_closes(session, tmp_path, monkeypatch):
    def endless(source, kind, limit, poll):
        while not threading.Event().wait(0.01):
            poll()

    monkeypatch.setattr(exporting, "lay_out", endless)
    async with showing(ExportScreen(session, "partitioned", None)) as app:
        await app.press("enter", "escape")
        assert app.answer == OPEN and "cancelled" in app.text
        await app.press("escape")
    assert app.answer is None and not list(tmp_path.glob("*.svg"))
