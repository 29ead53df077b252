"""Stages as networkx graphs, and as GraphML."""

import subprocess
import sys
from io import BytesIO

import networkx
import pytest

from compiler.base.errors import InputError
from compiler.protocol.progress import silent
from tests.maps.map_support import Written, chain, graph, op, source, stack_of
from trtviz.maps.graphml import graphml_of
from trtviz.maps.subject import block_subject, diff_subject, stage_subject


@pytest.fixture
def session():
    return Written(stack_of(2), min_block_size=1)


def read_back(session, subject, stage="partitioned"):
    return networkx.read_graphml(BytesIO(graphml_of(session, subject, stage)))


def test_nodes_carry_their_facts_and_edges_their_bytes(session):
    found = session.graph()
    assert found.nodes["lgamma_1"] == {
        "kind": "op",
        "op": "aten.lgamma.default",
        "dtype": "float32",
        "shape": (2, 4),
        "module": "layers.1",
        "source": "model.py:7",
        "block": session.partition().block_of["lgamma_1"].name,
        "reason": "no_converter",
        "message": "Nothing converts aten.lgamma.default.",
        "remedy": "Rewrite lgamma.",
    }
    assert dict(found.pred["mul_1"]) == {"add_0": {"bytes": 32}, "mask": {"bytes": 32}}
    assert found.nodes["sin_1"]["reason"] == ""


def test_the_split_graph_is_the_blocks(session):
    found, blocks = session.graph("split"), session.partition().blocks
    assert list(networkx.topological_sort(found)) == [block.name for block in blocks]
    assert found.edges[blocks[0].name, blocks[2].name] == {"bytes": 32, "values": ("exp",)}
    assert found.nodes[blocks[1].name]["reason"] == "no_converter"


def test_the_exported_graph_needs_no_lowering(session):
    assert session.graph("exported").nodes["lgamma_0"]["block"] == ""
    assert not session.is_lowered()


def test_graphml_reads_back_whatever_the_names_are():
    session = Written(graph(source("x", 2, 4), op("sin", "x", module="<a>&\x1b")))
    found = read_back(session, stage_subject(session, "partitioned", silent))
    assert (found.nodes["sin"]["module"], found.nodes["sin"]["shape"]) == (r"<a>&\x1b", "2,4")
    assert found.edges["x", "sin"]["bytes"] == 32


def test_graphml_of_a_block_holds_it_and_what_it_reads(session):
    block = block_subject(stage_subject(session, "partitioned", silent), "gpu_1")
    assert set(read_back(session, block)) == {"sin_0", "lgamma_0"}
    assert set(read_back(session, block, "split")) == {"_run_on_acc_0", "_run_on_gpu_1"}


def test_graphml_refuses_a_diff():
    session = Written(chain("sin"))
    with pytest.raises(InputError, match="Drop --diff"):
        read_back(session, diff_subject(session, "exported", "lowered", silent))


def test_networkx_is_imported_only_on_demand():
    code = (
        "import sys, trtviz.cli.export, trtviz.maps.graphml; assert 'networkx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
