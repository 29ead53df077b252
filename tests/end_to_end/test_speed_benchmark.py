"""The instruments of the speed benchmark. No time is checked here."""

import pytest

from benchmarks.speed.generated import BLOCKER, NODES_PER_LAYER, write_model
from benchmarks.speed.lab import MODELS
from benchmarks.speed.terminal import Frame, Screen
from compiler.settings.options import Settings
from trtviz.session.session import Session


def test_a_generated_model_gives_lowering_and_the_partitioner_work(tmp_path):
    path = write_model(tmp_path / "chain.pt2", layers=20, width=8)
    with Session(path, Settings(exclude_ops=(BLOCKER,)), in_process=True) as session:
        assert len(session.exported.snapshot.ops) == 20 * NODES_PER_LAYER
        changed = {stage.name for stage in session.lowering().stages if stage.changed}
        assert changed >= {"remove_mutation", "fuse_matmul_bias", "clean_up"}
        assert len(session.partition().blockers) == 2
        assert session.archive.extent("data/weights/weight_3")[0] % 64 == 0


@pytest.mark.parametrize("chunk", [1, 1000])
def test_the_screen_is_the_same_however_the_bytes_arrive(chunk):
    data, screen = "\x1b[?25lold\r\nrow\x1b[1;2H\x1b[1;31m◆\x1b[0m".encode(), Screen()
    for start in range(0, len(data), chunk):
        screen.feed(data[start : start + chunk])
    assert Frame(0, screen.rows).text.split() == ["o◆d", "row"]
    assert screen.rows[0][1] == ("◆", "1;31")


@pytest.mark.slow
def test_every_model_of_the_zoo_is_measured():
    from tools import zoo

    assert list(zoo.MODELS) == MODELS
