from compiler.settings.options import Settings
from tests import flow_models as models
from trtviz.maps.export import export_map
from trtviz.maps.subject import block_subject, stage_subject
from trtviz.session.session import Session


def test_a_map_draws_what_is_in_nested_branches(tmp_path):
    with Session(models.unsupported.path, Settings(min_block_size=1), in_process=True) as session:
        subject = stage_subject(session, "partitioned", lambda step: None)
        drawn = export_map(session, tmp_path / "map.dot").path.read_text()
    graph = subject.snapshot
    assert graph["lgamma"].inputs == ("mul",)
    assert {"gt", "sin"} <= set(graph["cond"].inputs)
    assert [subject.look(graph[name]) for name in ("lgamma", "cos")] == ["blocker", "stranded"]
    assert graph["cos"] in block_subject(subject, subject.block_of("cond").name).nodes
    assert "cond.false" in drawn
