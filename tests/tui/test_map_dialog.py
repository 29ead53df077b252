"""The export dialog's choice of how far modules are opened."""

import pytest

from tests.maps.map_support import Written, stack_of
from tests.tui.test_insight_screens import driven, showing
from trtviz.tui.screens.export import ExportScreen


@pytest.mark.parametrize(
    ("key", "ending", "words"),
    [("right", "-depth1.dot", "<b>layers</b>"), ("left", "-layers.7.dot", "layers.8–11")],
)
@driven
async def test_a_depth_or_the_cursors_module_is_opened(tmp_path, monkeypatch, key, ending, words):
    monkeypatch.chdir(tmp_path)
    session = Written(stack_of(12, "relu"))
    session.partition()
    async with showing(ExportScreen(session, "partitioned", "sin_7")) as app:
        assert "node's module" in app.text and "graphml" in app.text
        await app.press("tab", "down", "down", "down", "right", "down", key)
        await app.press("enter")
    written = (tmp_path / f"{session.path.stem}{ending}").read_text()
    assert words in written and ("<b>sin_7</b>" in written) == (key == "left")
