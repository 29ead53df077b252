import pytest

from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node
from compiler.graph.values import Value
from compiler.partition.barrier_search import BarrierSearch
from compiler.partition.costs import OptSizes

OPS, LAYERS, TRIALS = 20, 3, 12


def node(layer, op):
    """A later op has a larger result. The last gives integers."""
    value = Value("tensor", "int64" if op == OPS - 1 else "float32", (op + 1,))
    origin = Origin(modules=((f"layers.{layer}", "Layer"),))
    return Node(f"n{layer}_{op}", "op", f"aten.op{op}.default", value=value, origin=origin)


def search(cures):
    nodes, tried = [node(layer, op) for layer in range(LAYERS) for op in range(OPS)], []
    found = BarrierSearch(nodes, OptSizes({})).cheapest_in(
        TRIALS, lambda names: tried.append(names) or cures(set(names))
    )
    assert len(set(tried)) == len(tried) <= TRIALS
    return found


@pytest.mark.parametrize("op", range(OPS - 1))
def test_the_cheapest_op_that_cures_gets_a_barrier_in_every_layer(op):
    found = search(lambda names: not names.isdisjoint({f"n1_{op}", "n1_18"}))
    assert found == tuple(f"n{layer}_{op}" for layer in range(LAYERS))


def test_when_the_trials_run_out_the_barriers_still_cure():
    needed = {"n0_3", "n1_7", "n2_11", "n0_15"}
    found = set(search(needed.issubset))
    assert needed < found and "n0_16" not in found


def test_no_barrier_follows_integers():
    assert search(lambda names: "n0_19" in names) == ()
