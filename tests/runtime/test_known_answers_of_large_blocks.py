"""The known answers spare whole copies of large weights and caches, and are none the worse."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from compiler.base.errors import CheckFailed
from compiler.graph.subgraph import subgraph
from compiler.runtime.known_answers import SeededInput
from compiler.worker.checking import runs
from compiler.worker.checking.answers import known_answers
from compiler.worker.checking.written_parts import WrittenParts
from compiler.worker.engines import emulated_engine
from tests.support import sole_source

KEYS, NEW = torch.zeros(2, 2, 64, 8).half(), torch.zeros(2, 2, 1, 8).half()
AT = torch.tensor([3])


def update(keys, x, at):
    keys.index_copy_(2, at, x.tanh())
    return keys


def test_no_large_weight_is_widened_whole(monkeypatch):
    model = nn.Sequential(nn.Embedding(300, 64), nn.Linear(64, 200)).half()
    spec = sole_source(model, torch.zeros(4, dtype=torch.long))
    sizes, widen = [], torch.Tensor.float
    with monkeypatch.context() as patch:
        patch.setattr(runs, "SLICE_ELEMENTS", 1000)
        patch.setattr(torch.Tensor, "float", lambda x: sizes.append(x.numel()) or widen(x))
        test = known_answers(spec)
    assert max(sizes) <= 1000
    assert test.probes and not test.fault(lambda tokens: [model(tokens)])
    assert test.fault(lambda tokens: [model(tokens).roll(15, 1)])


def test_a_cache_that_is_only_written_is_never_made(monkeypatch):
    spec = sole_source(update, KEYS, NEW, AT)
    shapes, value = [], SeededInput.value
    with monkeypatch.context() as patch:
        patch.setattr(SeededInput, "value", lambda self: shapes.append(self.shape) or value(self))
        test = known_answers(spec)
    assert NEW.shape in shapes and KEYS.shape not in shapes
    assert test.probes and not test.fault(emulated_engine(spec))


@pytest.mark.parametrize("start", [-1, 64])
def test_a_position_outside_that_cache_is_still_refused(start):
    spec = sole_source(update, KEYS, NEW, AT)
    parts = WrittenParts(subgraph(spec.snapshot, spec.names, spec.name))
    parts.check_positions([NEW] * parts.count, [63])
    with pytest.raises(CheckFailed, match="outside its cache"):
        parts.check_positions([NEW] * parts.count, [start])


def test_a_cache_that_is_read_is_never_rounded_whole(monkeypatch):
    def step(keys, x, at):
        keys.index_copy_(2, at, x.tanh())
        return functional.scaled_dot_product_attention(x, keys, keys)

    spec = sole_source(step, KEYS, NEW, AT)
    sizes, shortened = [], runs.RoundedRun.shortened
    monkeypatch.setattr(
        runs.RoundedRun,
        "shortened",
        lambda self, node, x: sizes.append(x.numel()) or shortened(self, node, x),
    )
    test = known_answers(spec)
    assert max(sizes) < KEYS.numel()
    assert test.probes and not test.fault(emulated_engine(spec))
