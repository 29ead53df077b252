"""Folders of graphs that earlier releases wrote."""

from pathlib import Path

import torch

import trtviz

FOLDER = Path(__file__).parent / "graphs1"


def test_format_1_opens_whole():
    with trtviz.open(FOLDER, in_process=True) as session:
        partition = session.partition()
        assert session.verify().passed
    assert session.settings.min_block_size == 1 and len(partition.engines) == 2
    assert str(partition.snapshot["graph_break_0"].origin.source) == "sample.py:3"
    assert partition.reasons["graph_break_0"].message.startswith("Data-dependent branching")
    assert [node.name for node in partition.snapshot.nodes if node.kind == "input"] == ["x"]
    first = trtviz.compile(FOLDER / "graph_0.pt2", session.settings)
    assert [2.0, 0.0] in [result.flatten().tolist() for result in first(torch.ones(1, 2))]
