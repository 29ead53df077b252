import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from compiler.graph.lowered import LoweredModel, Stage, Verdict
from compiler.graph.ranges import Range
from compiler.partition.advice import advise, rank_blockers, sweep
from compiler.partition.changes import changes_between
from compiler.partition.costs import CostModel
from compiler.partition.split import partition
from compiler.settings.options import Settings
from tests.maps.map_support import Written, analysis_of, chain, graph, op, source, tensor
from tests.partition import graphs
from tests.support import session_of
from trtviz.cli.main import main
from trtviz.session import session as sessions
from trtviz.text.charts import bar

RUN = ("sin", "cos", "tanh")
BROKEN_TWICE = chain(*RUN, "lgamma", "exp", "lgamma", *RUN, "zeta", *RUN)


@given(graphs.wirings(40), st.sampled_from(["adjacency", "global"]))
def test_the_sweep_has_every_size_that_changes_the_result(wiring, partitioner):
    lowering, expected = graphs.analysis_of(wiring), []
    for size in range(1, len(wiring) + 2):
        summary = partition(
            lowering, Settings(partitioner=partitioner, min_block_size=size)
        ).summary
        if not expected or expected[-1][1:] != (summary.engines, summary.in_tensorrt):
            expected.append((size, summary.engines, summary.in_tensorrt))
    assert list(sweep(lowering, Settings(partitioner=partitioner))) == expected


def test_each_payoff_is_what_supporting_the_op_would_give():
    settings = Settings(min_block_size=3)
    first, second = rank_blockers(analysis_of(BROKEN_TWICE), settings)
    assert first.payoff == "Without lgamma, 3 engines become 2 and 1 stranded node returns."
    assert first.sources == ("model.py:7",)
    for blocker, left in ((first, "zeta"), (second, "lgamma")):
        summary = partition(analysis_of(BROKEN_TWICE, unsupported=[left]), settings).summary
        assert blocker.after == (summary.engines, summary.in_tensorrt)


@pytest.mark.parametrize(
    ("snapshot", "after"),
    [
        (BROKEN_TWICE, []),
        (chain(*RUN, "lgamma", "zeta", *RUN), [(1, 8)]),
        (chain(*RUN, "lgamma", "zeta", "exp"), [(1, 6)]),
    ],
)
def test_pairs_are_ops_that_pay_off_only_together(snapshot, after):
    pairs = advise(analysis_of(snapshot), Settings(min_block_size=3)).pairs
    assert [pair.after for pair in pairs] == after
    assert all(pair.reason.remedy == "Rewrite lgamma. Rewrite zeta." for pair in pairs)


def test_changes_name_the_moved_nodes_and_only_the_new_engines():
    lowering, settings = analysis_of(BROKEN_TWICE), Settings(min_block_size=3)
    old = partition(lowering, settings)
    changes = changes_between(old, partition(lowering, settings.replace(min_block_size=1)))
    assert str(changes) == "3 → 4 engines, 1 node joined TensorRT"
    assert [block.nodes for block in changes.to_build] == [("exp_4",)]
    ranged = partition(lowering, settings.replace(shape_ranges="s0=1:2:3"))
    assert len(changes_between(old, ranged).to_build) == 3


def test_flops_agree_with_torchs_counter():
    def model(x, image, kernel, weight):
        convolved = F.conv2d(image, kernel, stride=2, groups=2), F.conv_transpose2d(image, kernel)
        products = F.linear(x, weight), x @ x.mT, torch.addmm(weight[:, 0], x[0], weight.T)
        return convolved, products, torch.einsum("bij,kj->bik", x, weight), x[0] @ weight.T

    inputs = [torch.ones(shape) for shape in ((2, 3, 5), (1, 4, 9, 9), (4, 2, 3, 3), (7, 5))]
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    snapshot = session_of(model, *inputs).exported.snapshot
    views = ("mT", "numpy_T", "select", "slice")
    verdicts = {node.name: Verdict(computes=node.short_op not in views) for node in snapshot.ops}
    cost_model = CostModel(LoweredModel((Stage("exported", snapshot),), verdicts, ""), {})
    assert cost_model.total_flops == counter.get_total_flops()


def test_costs_count_weights_and_crossings_at_the_opt_size():
    snapshot = graph(
        source("x", "s0", 4),
        source("w", 3, 4, kind="weight"),
        op("linear", "x", "w", value=tensor("s0", 3)),
        op("lgamma", "linear", value=tensor("s0", 3, dtype="float16")),
    )
    lowering = analysis_of(snapshot)
    blocks, cost_model = (
        partition(lowering, Settings(min_block_size=1)),
        CostModel(lowering, {"s0": Range(1, 10, 99)}),
    )
    assert cost_model.block(blocks, blocks.blocks[0]) == (1, 240, 48, 1, 160, 1, 120)
    assert cost_model.split(blocks) == (270, 240, 1, 120)


@pytest.mark.parametrize(
    ("part", "text"), [(0, "    "), (0.001, "▏   "), (5, "██  "), (6.25, "██▌ "), (10, "████")]
)
def test_bars(part, text):
    assert bar(part, 10, 4) == text


@pytest.fixture
def command(monkeypatch, capsys):
    """Run a command on BROKEN_TWICE. The other target splits tanh in two, and takes zeta."""
    nodes = [n for n in BROKEN_TWICE.nodes[:-2] if n.name != "tanh_12"]
    parts = op("erf", "cos_11", exported="tanh_12"), op("mul", "erf", exported="tanh_12")
    theirs = analysis_of(graph(*nodes, *parts), unsupported=("lgamma", "erf"))

    class TwoTargets(Written):
        def __init__(self, path, settings):
            super().__init__(BROKEN_TWICE)
            self.settings = settings

        def lowering(self, settings=None, progress=None):
            return self.written if (settings or self.settings).target == "trtviz" else theirs

        def partition(self, settings=None, progress=None):
            return partition(self.lowering(settings), settings or self.settings)

    def run(name, *words):
        status = main([name, "model.pt2", "--min-block-size", "3", *map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words else out + err

    monkeypatch.setattr(sessions, "Session", TwoTargets)
    return run


def test_advise(command):
    _, data = command("advise", "--json")
    ranked = [(b["op"], b["engines_after"], b["remedy"]) for b in data["blockers"]]
    assert ranked[0] == ("aten.lgamma.default", 2, "Rewrite lgamma.")
    assert data["sweep"][1] == {"min_block_size": 2, "engines": 3, "in_tensorrt": 9}
    status, text = command("advise")
    assert status == 0 and "Where  model.py:7" in text
    assert [line.split()[:2] for line in text.splitlines() if "< now" in line] == [["2-3", "3"]]
    assert "estimates" not in text
    assert "estimates" in command("advise", "--target", "torch-tensorrt")[1]
    assert command("advise", "--require-full-compilation")[0] == 1


@pytest.mark.parametrize("other", ["--min-block-size 1", "--min-block-size=1", "other.toml"])
def test_compare_takes_flags_or_a_file(command, tmp_path, monkeypatch, other):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.toml").write_text("min_block_size = 1")
    _, data = command("compare", "--with", other, "--json")
    assert (data["joined_tensorrt"], data["rebuild"]) == (["exp_4"], ["_run_on_acc_2"])
    assert data["b"]["only_here"][0]["reason"]["code"] == "small_block"
    assert "builds 1 engine (acc_2), and keeps 3" in command("compare", "--with", other)[1]


def test_two_targets_pair_up_by_exported_names(command):
    other = "--target torch-tensorrt --min-block-size 3"
    _, data = command("compare", "--with", other, "--json")
    assert (data["left_tensorrt"], data["joined_tensorrt"]) == (["tanh_12"], ["zeta_9"])
    _, text = command("compare", "--with", other)
    assert "Only trtviz has in TensorRT: 1 node\n  tanh ×1" in text
    assert "In torch-tensorrt: Nothing converts aten.erf.default." in text


@pytest.mark.parametrize("other", ["absent.toml", "--no-such-flag", "--exclude-op 'open"])
def test_a_bad_other_side_is_named(command, other):
    status, text = command("compare", "--with", other)
    assert status == 2 and text.startswith("trtviz: In --with: ")
