"""Looking at a model: stages, diffs, edges, search, folds and the inspector."""

import pytest
import torch

from tests.support import session_of
from tests.tui.driving import in_loop, opened
from tests.tui.tui_models import split_session
from trtviz.tui.model.listing import Edit, Fold, nodes_of


@pytest.fixture
def session(tmp_path):
    with split_session(tmp_path) as session:
        yield session


def listed(user):
    return [nodes_of(row)[0].name for row in user.pane.view.listing.rows]


@in_loop
async def test_the_first_screen_says_how_the_model_is_split_and_why(session):
    async with opened(session, size=(80, 24)) as user:
        assert user.browser.stage == "partitioned"
        assert "2 engines" in user.text
        assert "First: lgamma (no converter). Without it, 2 engines become 1" in user.text
        visited = []
        for key in "nnnnN":
            await user.tap(key)
            visited.append(user.selected)
        assert visited == ["lgamma", "cos", "lgamma_1", "lgamma", "lgamma_1"]
        assert "PyTorch: no converter" in user.text
        reason = session.partition().reasons["lgamma_1"]
        facts = (reason.remedy, "aten.lgamma.default(cos)", "f32[2,4]", "gate", "tui_models.py:")
        assert [fact for fact in facts if fact not in user.browser.inspector.text] == []


@in_loop
async def test_stepping_reaches_every_stage_and_the_selection_follows(session):
    async with opened(session) as user:
        await user.select("relu_1")
        await user.tap(*"[" * len(session.lowering().stages))
        seen = {}
        for _ in session.stage_names():
            seen[user.browser.stage] = user.pane.node
            await user.press("]")
        assert list(seen) == session.stage_names()
        assert {seen[stage.name].name for stage in session.lowering().stages} == {"relu_1"}
        assert seen["_run_on_acc_0"].name == seen["_run_on_acc_0.network"].note == "relu_1"
        await user.tap("n")
        assert (user.browser.stage, user.selected) == ("partitioned", "lgamma")


@in_loop
async def test_a_diff_shows_real_changes_only(session):
    stages = session.lowering().stages
    remover = next(stage.name for stage in stages if "dropout" not in stage.snapshot)
    async with opened(session) as user:
        await user.tap("d")
        assert "changes none" in user.text
        while user.browser.stage != remover:
            await user.tap("{")
        edits = [row for row in user.pane.view.listing.rows if isinstance(row, Edit)]
        changed = {(row.status, nodes_of(row)[0].short_op) for row in edits if row.status != "same"}
        assert changed == {("removed", "dropout"), ("changed", "relu")}
        assert "- relu = relu(dropout)" in user.text and "+ relu = relu(linear)" in user.text
        await user.tap("D")
        assert any("- relu = " in line and "+ relu = " in line for line in user.text.split("\n"))


@in_loop
async def test_walking_along_edges_and_back(session):
    async with opened(session) as user:
        await user.select("add_1")
        path = []
        for key in ("h", "l", "backspace", "backspace", "2", "h", "2"):
            await user.tap(key)
            path.append(user.selected)
        weight = "p_front_1_linear_weight"
        assert path == ["add", "linear_1", "add", "add_1", "relu_1", "linear_1", weight]
        assert user.browser.inspector.border_title == weight
        await user.tap("w")
        assert not any(name.startswith("p_") for name in listed(user))


@in_loop
async def test_search_and_filter(session):
    async with opened(session) as user:
        await user.tap("/", *"relu", "down", "enter", ".")
        assert user.selected == user.browser.inspector.border_title == "relu_2"
        assert "5 found" in user.text
        await user.tap("/", *"tanh", "escape")
        assert user.selected == "relu_2" and not user.pane.view.highlighted
        for query, names in {
            "reason:small": ["cos"],
            "module:gate -op:lgamma": ["exp", "cos"],
            "block:acc_2 op:relu dtype:fp32": ["relu_3", "relu_4"],
            "dtype:i64": [],
        }.items():
            await user.tap("escape", "f", *query, "enter")
            assert listed(user) == names, query
        assert "Nothing here matches dtype:i64" in user.text
        await user.tap("n")
        assert user.selected == "lgamma" and not user.pane.filter
        await user.tap("f", *"colour:")
        assert "no field 'colour'" in user.bar.text


@in_loop
async def test_folding(session):
    def folds():
        return [row.group[1:] for row in user.pane.view.listing.rows if isinstance(row, Fold)]

    async with opened(session) as user:
        await user.tap("z")
        assert folds() == [("front.0-2", 3), ("back.0-1", 2)] and "×3" in user.text
        await user.tap("j", "space")
        assert folds() == [("front.1-2", 2), ("back.0-1", 2)]
        await user.tap("space", "z")
        assert folds() == [("front", 1), ("gate", 1), ("back", 1)]
        await user.tap("m")
        assert user.settings.exclude_modules == ("front",)
        await user.tap("u", "z")
        assert folds() == [("acc_0", 1), ("gpu_1", 1), ("acc_2", 1)]
        await user.tap("n")
        assert user.selected == "lgamma" and len(folds()) == 2


@in_loop
async def test_a_trace_goes_from_the_source_to_the_layers(session):
    async with opened(session) as user:
        await user.select("relu")
        await user.press("t")
        text = user.app.screen.document.text
        parts = (
            "def forward",
            "self.drop(",
            "relu.default(dropout)",
            "relu.default(linear)",
            "trt.",
        )
        places = [text.index(part) for part in parts]
        assert places == sorted(places)


@in_loop
async def test_the_mouse_and_the_palette(session):
    async with opened(session) as user:
        await user.click_on("▂")
        assert user.selected == "lgamma"
        await user.click_on("relu_4")
        assert user.selected == "relu_4"
        await user.click_on("+ - block size")
        assert user.settings.min_block_size == 6
        await user.click_on("exported")
        assert user.browser.stage == "exported"
        await user.tap("ctrl+p", *"switch the partitioner")
        await user.until(lambda: "Switch the partitioner" in user.text and "Next" not in user.text)
        await user.tap("enter")
        await user.until(lambda: user.settings.partitioner == "global")
        await user.tap("T", "Y", "?")
        assert not user.app.current_theme.dark and "Next fallback" in user.text
        assert user.app.clipboard.endswith("--min-block-size 6 --partitioner global")


@in_loop
async def test_the_bodies_of_a_cond_open():
    def branching(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    async with opened(session_of(branching, torch.randn(3))) as user:
        await user.select("cond")
        await user.tap("enter")
        assert "sin" in listed(user)
        await user.tap("]")
        assert "cos" in listed(user)
        await user.tap("escape")
        assert user.selected == "cond"


@in_loop
async def test_a_model_with_no_operators_survives_every_key():
    async with opened(session_of(lambda x: x, torch.randn(3)), size=(80, 24)) as user:
        assert "nothing to compile" in user.text
        for key in (*"nNxXm+-pudDzzz hl12wyO.,iJKGgbEot]]]", "enter", "backspace"):
            await user.press(key)
            if user.app.screen is not user.app.main:
                await user.press("j", "x", "enter", "escape")
        assert user.app.is_running
