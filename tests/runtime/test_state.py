"""Inputs and buffers that a model writes: only what changes is written, and state is the user's."""

import copy

import pytest
import torch
from torch import nn

import trtviz
from compiler.graph.snapshot import Ref
from compiler.partition.copies import copies_of
from compiler.partition.costs import CostModel
from compiler.runtime.emulated import EmulatedEngine
from tests.support import assert_matches, compiled, export, session_of
from trtviz.cli.report_data import report_data
from trtviz.cli.report_text import report_lines

LENGTH = 64
SETTINGS = trtviz.Settings(min_block_size=1)


class Cached(nn.Module):
    def __init__(self, write, reads=True):
        super().__init__()
        self.write, self.reads, self.inner = write, reads, nn.Module()
        self.linear = nn.Linear(4, 4)
        self.inner.register_buffer("cache", torch.randn(2, LENGTH, 4), persistent=False)

    def forward(self, x, at):
        new = self.linear(x).tanh()
        self.write(self.inner.cache, at, new)
        return (self.inner.cache * 2).sum(1) + new.sum(1) if self.reads else new * 2


def call(*positions):
    return torch.randn(2, 3, 4), torch.tensor(positions)


def by_index(cache, at, new):
    cache.index_copy_(1, at, new)


def through_one_view(cache, at, new):
    row = cache[1]
    row[at] = new[0]
    row.index_add_(0, at - 1, new[1])


def twice(cache, at, new):
    cache[0, at] = new[0]
    cache[:, 5:8] += new
    cache[1, :, 1:3][at] = new[1, :, :2]


def shifted(cache, at, new):
    cache[:, 3:6] = cache[:, 2:5].clone()
    cache[:, 2] = cache[:, 3]


PARTIAL = [
    by_index,
    through_one_view,
    twice,
    shifted,
    lambda cache, at, new: cache.__setitem__((slice(None), at), new),
    lambda cache, at, new: cache[:, 4:10:2].copy_(new),
    lambda cache, at, new: cache.scatter_(1, at[None, :, None].expand(2, 3, 4), new),
    lambda cache, at, new: cache.index_fill_(1, at, 0.5),
]
WHOLE = [
    lambda cache, at, new: cache.copy_(torch.cat([cache[:, 3:], new], 1)),
    lambda cache, at, new: cache.mul_(0.5).index_copy_(1, at, new),
    lambda cache, at, new: cache.__setitem__(cache > 1, 0.0),
]


@pytest.mark.parametrize("block_size", [1, 99], ids=["engine", "torch"])
@pytest.mark.parametrize("write", PARTIAL + WHOLE)
def test_each_call_leaves_eagers_state(write, block_size):
    model, settings = Cached(write), SETTINGS.replace(min_block_size=block_size)
    partition, module = compiled(export(model, *call(1, 2, 3)), settings)
    [(_, update)] = partition.snapshot.output.kwargs
    assert isinstance(update, Ref) == (write in WHOLE)
    address = module.state_dict()["inner.cache"].data_ptr()
    for positions in ((1, 2, 3), (40, 7, 63), (7, 9, 8)):
        assert_matches(module, partition, model, *call(*positions))
    state = module.state_dict()["inner.cache"]
    torch.testing.assert_close(state.cpu(), model.inner.cache, atol=2e-3, rtol=0)
    assert state.data_ptr() == address


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_no_engine_touches_a_cache_that_is_not_read(precision, monkeypatch):
    model, sizes = Cached(by_index, reads=False), []
    before, run = model.inner.cache.clone(), EmulatedEngine.__call__

    def watched(engine, *inputs):
        results = run(engine, *inputs)
        sizes.extend(tensor.numel() for tensor in (*inputs, *results))
        return results

    monkeypatch.setattr(EmulatedEngine, "__call__", watched)
    settings = SETTINGS.replace(precision=precision, runner="emulator")
    module = trtviz.compile(export(model, *call(1, 2, 3)), settings)
    module(*call(1, 2, 3))
    assert 0 < max(sizes) < LENGTH
    assert torch.equal(module.state_dict()["inner.cache"][:, 4:], before[:, 4:])
    with pytest.raises(trtviz.CheckFailed, match="could not write to b_inner_cache"):
        module(*call(1, 2, LENGTH))


def test_a_written_input_changes_where_it_lies():
    def step(cache, at, new):
        cache[:, at] = new.exp()
        return new.sin()

    def inputs():
        return torch.zeros(LENGTH, 2).T, torch.tensor([5, 1]), torch.ones(2, 2)

    partition, module = compiled(export(step, *inputs()), SETTINGS)
    assert_matches(module, partition, step, *inputs())
    assert "cache" not in partition.boundary(partition.engines[0]).inputs


@pytest.fixture(scope="module")
def path():
    return export(Cached(by_index), *call(1, 2, 3))


@pytest.fixture(params=["compiled", "loaded"])
def module(request, path, tmp_path):
    if request.param == "compiled":
        with torch.inference_mode():
            return trtviz.compile(path, SETTINGS.replace(runner="emulator"))
    with trtviz.open(path, trtviz.Settings(min_block_size=99), in_process=True) as session:
        session.save(tmp_path / "built")
    return trtviz.load(tmp_path / "built")


def test_state_is_saved_restored_copied_and_reset(module):
    first, second = call(1, 2, 3), call(4, 5, 6)
    fresh = module(*first)
    saved, twin = copy.deepcopy(module.state_dict()), copy.deepcopy(module)
    assert list(saved) == ["inner.cache"]
    later = module(*second)
    assert not torch.equal(module(*first), fresh)
    module.reset_state()
    assert torch.equal(module(*first), fresh)
    module(*call(9, 10, 11))
    module.load_state_dict(saved)
    assert torch.equal(module(*second), later)
    assert torch.equal(twin(*second), later)
    twin.reset_state()
    assert not torch.equal(*(m.state_dict()["inner.cache"] for m in (module, twin)))


def test_state_goes_through_a_parent_and_bad_state_changes_nothing(module):
    parent = nn.ModuleDict({"step": module, "head": nn.Linear(2, 2)})
    saved = copy.deepcopy(parent.state_dict())
    assert list(saved) == ["step.inner.cache", "head.weight", "head.bias"]
    module(*call(1, 2, 3))
    parent.load_state_dict(saved)
    zeros = torch.zeros(2, LENGTH, 4)
    for given, said in (
        (
            {"inner.cache": zeros, "linear.bias": torch.ones(4)},
            "linear.bias: its weights are built",
        ),
        ({"inner.cache": zeros[:1]}, r"is f32\[2,64,4\], and cannot be loaded from f32\[1,64,4\]"),
    ):
        with pytest.raises(trtviz.InputError, match=said):
            module.load_state_dict(given, strict=False)
    with pytest.raises(RuntimeError, match=r"Missing key.*inner\.cache"):
        module.load_state_dict({})
    assert torch.equal(module.state_dict()["inner.cache"], saved["step.inner.cache"])


CACHE_BYTES, NEW_BYTES = 2 * LENGTH * 4 * 4, 2 * 3 * 4 * 4


@pytest.mark.parametrize(
    ("write", "reads", "in_place", "copied", "reason"),
    [
        (by_index, False, True, NEW_BYTES, ""),
        (by_index, True, True, NEW_BYTES + CACHE_BYTES, "reads all of it"),
        (PARTIAL[5], True, True, NEW_BYTES + CACHE_BYTES, "reads all of it"),
        (WHOLE[0], False, False, CACHE_BYTES, "All of it is written, by c"),
    ],
)
def test_copies_are_counted(write, reads, in_place, copied, reason):
    with session_of(Cached(write, reads), *call(1, 2, 3), min_block_size=1) as session:
        [state] = report_data(session)["copies"]["state"]
        assert (state["name"], state["bytes"]) == ("inner.cache", CACHE_BYTES)
        assert (state["in_place"], state["copied_bytes"]) == (in_place, copied)
        assert reason in state["reason"] and bool(reason) == bool(state["reason"])
        assert any("inner.cache (2.0 kB)" in line for line in report_lines(session))


def test_a_count_of_steps_is_written_whole_with_no_advice():
    def step(x, count):
        return x * count.add_(1)

    with session_of(step, torch.ones(4), torch.zeros(())) as session:
        [state] = report_data(session)["copies"]["state"]
    assert (state["copied_bytes"], state["reason"]) == (4, "")


def test_a_cuda_graph_copies_only_at_its_ends():
    def copied(middle, **settings):
        def model(x):
            return middle(x.exp()).cos()

        with session_of(model, torch.ones(8, 4), min_block_size=1, **settings) as session:
            costs = CostModel(session.lowering(), session.ranges())
            return copies_of(session.partition(), costs).bytes_per_call

    tensor = 8 * 4 * 4
    assert copied(torch.sin) == copied(torch.sin, exclude_ops="sin") == 2 * tensor
    assert copied(torch.bernoulli) == 4 * tensor
    assert copied(torch.sin, cuda_graphs=False) == 0
