"""What the TUI shows only on a GPU."""

import re

import pytest

from tests.tui.driving import in_loop, opened
from tests.tui.tui_models import split_session

pytestmark = pytest.mark.gpu


@in_loop
async def test_a_profile_is_measured_and_laid_over_the_graph(tmp_path):
    with split_session(tmp_path, in_process=False) as session:
        async with opened(session) as user:
            await user.press("P", "r")
            assert re.search(r"compiled .* ms .*× eager", user.text), user.text
            await user.press("escape", "O", "O")
            assert "Overlay: time, on " in user.text and "µs" in user.text, user.text


@in_loop
async def test_stepping_reaches_an_engines_fused_layers(tmp_path):
    with split_session(tmp_path, in_process=False) as session:
        async with opened(session) as user:
            await user.press("]", "]", "]", "]")
            assert user.browser.stage == "_run_on_acc_0.engine"
            layers = user.pane.page.snapshot.ops
            assert layers and all(layer.op.startswith("trt.") for layer in layers)
            assert layers[0].name[:8] in user.text, user.text
