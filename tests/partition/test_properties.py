"""Both partitioners on random graphs, with torch's own and networkx as the oracles."""

import networkx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.splitter_base import _SplitterBase, _SplitterSettingBase

from compiler.graph.subgraph import subgraph
from compiler.partition.split import partition
from compiler.partition.views import executable_graph
from compiler.program.interpret import Interpreter
from compiler.program.load import load_snapshot
from compiler.program.ops import Engine
from compiler.settings.options import Settings
from tests.partition.graphs import analysis_of, compute, module_of, wirings
from trtviz.session.digraphs import block_digraph

BOTH = pytest.mark.parametrize("partitioner", ["adjacency", "global"])
SIZES = st.integers(1, 6)
SUPPORT = create_op_support(lambda _, node: node.target is torch.sub)


def split(wiring, partitioner, size):
    return partition(analysis_of(wiring), Settings(partitioner=partitioner, min_block_size=size))


@BOTH
@given(wirings(), SIZES)
def test_blocks_are_a_valid_order_of_all_nodes(partitioner, wiring, size):
    result = split(wiring, partitioner, size)
    ready = {"n0"}
    for block in result.blocks:
        for name in block.nodes:
            assert name not in ready
            assert ready.issuperset(result.snapshot[name].inputs)
            assert (name in result.reasons) == (block.kind == "torch")
            ready.add(name)
    assert len(ready) == len(wiring) + 1
    for engine in result.engines:
        assert len(engine.nodes) >= size
        assert all(wiring[int(name[1:]) - 1][2] for name in engine.nodes)
    assert result.blocks == split(wiring, partitioner, size).blocks


def digraph_of(wiring):
    """Made from the wiring alone, so that it shares no code with the partitioners."""
    numbered = enumerate(wiring, 1)
    return networkx.DiGraph((f"n{at}", f"n{n}") for n, (*sources, _) in numbered for at in sources)


@BOTH
@given(wirings(), SIZES)
def test_the_blocks_form_no_cycle_and_each_engine_is_convex(partitioner, wiring, size):
    result, graph = split(wiring, partitioner, size), digraph_of(wiring)
    owner = {"n0": "input"} | {name: b.name for b in result.blocks for name in b.nodes}
    between = networkx.DiGraph((owner[a], owner[b]) for a, b in graph.edges if owner[a] != owner[b])
    assert networkx.is_directed_acyclic_graph(between)
    for engine in result.engines:
        after = set().union(*(networkx.descendants(graph, name) for name in engine.nodes))
        before = set().union(*(networkx.ancestors(graph, name) for name in engine.nodes))
        assert after & before <= set(engine.nodes)
    assert set(block_digraph(result, {}).edges) == {e for e in between.edges if "input" not in e}


@BOTH
@given(wirings())
def test_never_more_engines_than_torch_makes(partitioner, wiring):
    ours = split(wiring, partitioner, 1)
    assert ours.summary.in_tensorrt == sum(supported for *_, supported in wiring)
    merging = CapabilityBasedPartitioner(
        module_of(wiring), SUPPORT, allows_single_node_partition=True
    )
    assert len(ours.engines) <= len(merging.propose_partitions())
    settings = _SplitterSettingBase(min_acc_module_size=1, skip_fusion=True, allow_non_tensor=True)
    splitter = _SplitterBase(module_of(wiring), [torch.ones(2)], SUPPORT, settings)
    runs = splitter.remove_small_acc_subgraphs(splitter.put_nodes_into_subgraphs())
    assert len(ours.engines) <= sum(run.is_acc for run in runs)


@given(wirings(), SIZES)
def test_global_is_never_worse_than_adjacency(wiring, size):
    merged, plain = (split(wiring, name, size).summary for name in ("global", "adjacency"))
    assert merged.in_tensorrt >= plain.in_tensorrt
    assert merged.engines <= plain.engines


class BlockInTorch(Engine):
    """Stands in for an engine, so that only the wiring of the split graph is under test."""

    def __init__(self, result, block):
        super().__init__(block.name)
        self.program = load_snapshot(subgraph(result.snapshot, block.nodes, block.name), None, None)

    def __call__(self, *inputs):
        return tuple(Interpreter().run(self.program, inputs).results)


@BOTH
@given(wirings(), SIZES)
def test_the_split_module_computes_what_the_original_does(partitioner, wiring, size):
    result, x = split(wiring, partitioner, size), torch.tensor([0.3, -1.7])
    engines = {f"engine.{block.name}": BlockInTorch(result, block) for block in result.engines}
    program = load_snapshot(executable_graph(result), None, None, engines)
    torch.testing.assert_close(tuple(Interpreter().run(program, [x]).results), compute(wiring, x))


def test_global_rescues_a_stranded_side_branch():
    side, cut = [(0, 0, True)], [(0, 0, True), (2, 2, False)]
    tail = [(3, 3, True), (4, 4, True), (5, 1, True)]
    assert split(side + cut + tail, "adjacency", 3).engines[0].nodes == ("n4", "n5", "n6")
    assert split(side + cut + tail, "global", 3).engines[0].nodes == ("n1", "n4", "n5", "n6")
