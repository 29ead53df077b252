import torch
from torch.nn import functional

from compiler.engine.network_view import network_snapshot
from tests.support import sole_source


def test_a_layer_comes_after_a_constant_that_was_made_for_it():
    spec = sole_source(lambda x: functional.pad(x, (1, 1), value=2.0), torch.ones(4, 4))
    seen = set()
    for node in network_snapshot(spec).nodes:
        assert seen.issuperset(node.inputs)
        seen.add(node.name)
    assert any("constant" in name for name in seen)
