"""The interactive map, used in Chromium.

The flows are steps of one test, so that they share one browser however the tests are dealt out.
"""

import pytest
import torch

from compiler.graph.snapshot import Snapshot
from compiler.protocol.results import Comparison, Verification
from tests.maps.map_support import Written, graph, made_up_profile, op, source, stack_of
from tests.support import session_of
from trtviz.compare import compare_models, compare_settings
from trtviz.maps import export_map

HOSTILE = (
    "</script><script>document.title='owned'</script>",
    "<img src=x onerror=\"document.title='owned'\">",
    '"]; a -> b [label="\\N &amp; $style',
    "__proto__",
)


def layered_session():
    """Four layers that each have a blocker, after a pass that replaced the last node."""
    lowered = stack_of(4)
    *same, last, output = lowered.nodes
    exported = Snapshot("exported", (*same, last._replace(op="aten.tanh_.default"), output))
    return Written(exported, Snapshot("remove_mutation", lowered.nodes), min_block_size=1)


def test_the_flows(visitor, tmp_path):
    session, path = layered_session(), tmp_path / "map.html"
    wrong = Comparison("tanh", False, 0.5, label="logits")
    other = session.settings.replace(exclude_ops=("cos",))
    results = [
        Verification("emulator", (wrong,)),
        compare_settings(session, session.settings, other),
    ]
    export_map(session, path, results=results, profile=made_up_profile(session, sin_1=3, exp=1))
    visitor.visit(path)
    for flow in (
        folds_open_and_close,
        steps_go_from_fallback_to_fallback,
        a_search_finds_nodes_in_closed_folds,
        the_strip_and_the_findings_lead_into_the_graph,
        overlays_put_figures_on_boxes,
        a_pass_shows_its_diff,
    ):
        visitor.tab.evaluate("location.hash = 'view=partitioned'")
        visitor.tab.wait_for_url("**/*open=*")
        visitor.settle()
        flow(visitor)
    the_address_restores_the_view(visitor, path)
    text_from_the_model_stays_text(visitor, tmp_path / "hostile.html")


def folds_open_and_close(visitor):
    closed = ["x", "mask", "● exp", "layers.0 – 3", "● tanh", "output"]
    assert visitor.boxes == closed
    assert "◆ 4 in PyTorch" in visitor.text(".box.fold")
    visitor.click(".box.fold .toggle")
    assert visitor.boxes[3:7] == [f"layers.{at}" for at in range(4)]
    visitor.press("ArrowDown", "ArrowRight", "ArrowDown")
    assert (visitor.selected, visitor.boxes[5]) == ("mul_0", "◆ lgamma_0")
    visitor.press("ArrowLeft", "ArrowLeft")
    assert visitor.boxes == closed
    visitor.tab.dblclick(".box.fold .title")
    assert "layers.2" in visitor.boxes


def steps_go_from_fallback_to_fallback(visitor):
    visitor.press("n", "n")
    assert (visitor.selected, visitor.text("#position")) == ("lgamma_1", "fallback 2 of 4")
    assert "◆ lgamma_0" not in visitor.boxes
    told = visitor.text("#inspector")
    facts = ("Nothing converts", "Rewrite lgamma.", "f32[2,4]", "model.py:7", "y = f(x)")
    assert all(fact in told for fact in (*facts, "splits acc_2 from acc_4", "5 engines become 1"))
    visitor.press("N", "N")
    assert visitor.selected == "lgamma_3"


def a_search_finds_nodes_in_closed_folds(visitor):
    visitor.press("/")
    visitor.tab.keyboard.type("COS layers.2")
    assert visitor.text("#panels h2") == "1 result"
    visitor.press("Enter")
    assert visitor.text(".box.selected .title") == "● cos_2"
    visitor.press("/", "Escape")
    assert visitor.text("#position") == "4 fallbacks"


def the_strip_and_the_findings_lead_into_the_graph(visitor):
    visitor.click("#strip button:nth-child(4)")
    assert visitor.text(".box.selected .title") == "◆ gpu_3"
    visitor.click("#panels >> text=aten.lgamma.default ×4")
    assert visitor.selected == "lgamma_0"
    visitor.click("#panels >> text=FAIL logits")
    assert visitor.selected == "tanh"
    visitor.click("#panels >> text=Only A has in TensorRT cos ×4")
    assert visitor.selected == "cos_0"


def overlays_put_figures_on_boxes(visitor):
    visitor.press("o")
    assert "f32" in visitor.tab.locator(".box.fold text").all_text_contents()
    visitor.press("o")
    assert "3.000 ms · 75.0%" in visitor.text(".box.fold")
    assert "Test GPU" in visitor.text("#legend")


def a_pass_shows_its_diff(visitor):
    visitor.press("[")
    visitor.press("n")
    assert visitor.text(".box.selected .title") == "~ tanh"
    assert "aten.tanh_.default" in visitor.text("#inspector .removed")
    assert "aten.tanh.default" in visitor.text("#inspector .added")


def the_address_restores_the_view(visitor, path):
    def background():
        return visitor.tab.evaluate("getComputedStyle(document.body).backgroundColor")

    visitor.visit(path, "view=constructor&by=__proto__&open=9999.x&at=1_NaN&node=gone")
    light, start = background(), visitor.camera
    visitor.press("g")
    visitor.press("n", "o", "t", "+", "s")
    seen, camera = (visitor.boxes, visitor.selected, background()), visitor.camera
    assert background() != light and camera != start
    visitor.visit(path, visitor.fragment)
    assert (visitor.boxes, visitor.selected, background()) == seen
    assert visitor.camera == pytest.approx(camera, abs=1.5)
    visitor.tab.mouse.move(400, 200)
    visitor.tab.mouse.down()
    visitor.tab.mouse.move(450, 200)
    visitor.tab.mouse.up()
    assert visitor.camera[0] == pytest.approx(camera[0] + 50, abs=1.5)


def text_from_the_model_stays_text(visitor, path):
    nodes, last = [source("x", 2, 4)], "x"
    for text in HOSTILE:
        first = op(f"sin_{len(nodes)}", last, module=text, code=text)
        nodes += [first, op(text, first.name, module=text, code=text)]
        last = text
    export_map(Written(graph(*nodes)), path, detail="nodes")
    visitor.visit(path)
    assert len(visitor.boxes) == len(nodes) + 1
    for text in HOSTILE:
        visitor.tab.fill("#search", text)
        visitor.press("Enter")
        assert visitor.selected == text
        assert f"model.py:7\n{text}" in visitor.text("#inspector")
    assert "● __proto__" in visitor.boxes
    assert visitor.tab.title().endswith("trtviz")
    assert not visitor.tab.locator("img").count()


def test_a_map_of_an_edit_opens_on_its_findings_and_changes(visitor, tmp_path):
    old, new = (session_of(op, torch.ones(2), min_block_size=1) for op in (torch.lgamma, torch.log))
    export_map(new, tmp_path / "edit.html", since=compare_models(old, new))
    visitor.visit(tmp_path / "edit.html")
    for words in ("lgamma is gone: 0 → 1 engines", "outputs agree", "2 changes", "− lgamma"):
        assert words in visitor.text("#panels")
