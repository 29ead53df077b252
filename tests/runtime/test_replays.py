"""Calls that repeat are replayed as CUDA graphs. With no GPU, the graphs are pretended."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim

import trtviz
from compiler.device.gpus import gpu_problem
from compiler.graph.capturable import ATEN_OPS, WAITING
from compiler.graph.snapshot import Snapshot
from compiler.graph.stretches import stretches_of
from compiler.partition.views import executable_graph
from compiler.runtime import replay_shelf
from compiler.runtime.recorded_stretch import REPEATS_IF_VARIED, Part
from compiler.runtime.replay_shelf import IDLE_CALLS, MOST_KEPT, Shelf
from tests.runtime import test_caches as caches
from tests.runtime.pretend_graphs import pretend_graphs
from tests.support import assert_matches, compiled, export, session_of

SETTINGS = trtviz.Settings(min_block_size=1)
NOTED = []


@torch.library.custom_op("replays::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    NOTED.append(float(x.sum()))
    return x + NOTED[-1]


noted.register_fake(torch.empty_like)


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    if gpu_problem():
        pretend_graphs(monkeypatch)


def around(middle):
    return lambda x: middle((x * 2).sin()).cos() + 1


MIDDLES = {
    "one engine": (torch.tanh, 1),
    "an op with no converter": (torch.lgamma, 1),
    "a custom op": (noted, 2),
    "a size from the data": (lambda x: x + x[x > 0].median(), 2),
    "a number from the data": (lambda x: x * x.argmax().item(), 1),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_every_call_is_right_and_leaves_earlier_results_alone(name):
    middle, graphs = MIDDLES[name]
    model = around(middle)
    _, module = compiled(export(model, torch.rand(3, 4)), SETTINGS)
    inputs = [torch.rand(3, 4) + 0.1 for _ in range(5)]
    results = [module(x) for x in inputs]
    for x, result in zip(inputs, results):
        torch.testing.assert_close(result.cpu(), model(x), atol=1e-3, rtol=1e-3)
    assert len(module.replayer.replays) == graphs


def test_the_run_before_a_recording_has_its_layout(monkeypatch):
    """A kernel that is chosen for a new layout may be chosen by timing, which no capture allows."""
    _, module = compiled(export(around(torch.lgamma), torch.rand(3, 4)), SETTINGS)
    strides, run = [], Part.run

    def spy(part, runner, inputs, written):
        strides.append(inputs[0].stride())
        return run(part, runner, inputs, written)

    monkeypatch.setattr(Part, "run", spy)
    for _ in range(2):
        module(torch.rand(4, 3).T)
    assert strides == [(1, 3), (4, 1), (4, 1)]


def test_a_replayed_module_still_refuses_bad_inputs():
    _, module = compiled(export(lambda x, n: x.exp() * n, torch.ones(4), 2), SETTINGS)
    for _ in range(4):
        module(torch.ones(4), 2)
    assert module.replayer.replays
    for bad in ((torch.ones(1), 2), (torch.ones(4).half(), 2), (torch.ones(4), 3), ([1.0], 2)):
        with pytest.raises(trtviz.InputError):
            module(*bad)


@pytest.mark.parametrize("excluded", ["", "index_copy", "scaled_dot_product_attention"])
@pytest.mark.parametrize("write", [caches.by_index, caches.twice])
def test_state_is_written_once_a_call_and_a_copy_has_its_own(write, excluded):
    class Counting(caches.Step):
        def forward(self, x, at):
            self.calls += 1
            return super().forward(x, at) + self.calls

    model = Counting(write)
    model.register_buffer("calls", torch.zeros(()))
    path = export(model, *caches.call(3))
    partition, module = compiled(path, SETTINGS.replace(exclude_ops=excluded))
    for position in range(1, 5):
        assert_matches(module, partition, model, *caches.call(position))
    [replay] = module.replayer.replays
    assert sorted(x.dim() for x in replay.buffers.values()) == [1, 4]  # no copy of the state
    twin, twins_model = copy.deepcopy((module, model))
    for position in range(5, 9):
        assert_matches(twin, partition, twins_model, *caches.call(position))
        assert_matches(module, partition, model, *caches.call(position + 4))


def test_either_of_its_own_states_can_be_the_input():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Buffer(torch.zeros(4)), nn.Buffer(torch.ones(4))

        def forward(self, x):
            y = x.cos()
            self.first += 1
            self.second += 2
            return y

    _, module = compiled(export(Two(), torch.ones(4)), SETTINGS)
    for name in ["first"] * 3 + ["second"] * 3:
        state = module.state_dict()[name]
        expected = state.cos()
        torch.testing.assert_close(module(state), expected)


def test_a_cache_crosses_from_graph_to_graph_where_it_lies():
    def step(keys, x, at):
        keys.index_copy_(2, at, x.tanh())
        return keys.sum(2) * noted(keys.mean(2)).exp()

    def fresh():
        return torch.randn(caches.BATCH, caches.HEADS, caches.LENGTH, caches.WIDTH)

    _, module = compiled(export(step, fresh(), *caches.call(3)), SETTINGS)
    pairs = [(keys, keys.to(module.device, copy=True)) for keys in (fresh(), fresh())]
    for position in range(REPEATS_IF_VARIED + 2):
        for expected, keys in pairs:
            x, at = caches.call(position)
            wanted = step(expected, x, at)
            torch.testing.assert_close(module(keys, x, at).cpu(), wanted, atol=1e-3, rtol=1e-3)
            torch.testing.assert_close(keys.cpu(), expected, atol=1e-3, rtol=0)
    buffers = [x for replay in module.replayer.replays for x in replay.buffers.values()]
    assert len(module.replayer.replays) == 4
    assert max(x.numel() for x in buffers) < fresh().numel()


def test_dynamic_sizes_get_a_bounded_number_of_graphs(monkeypatch):
    monkeypatch.setattr(replay_shelf, "MOST_KEPT", 2)
    model = around(torch.lgamma)
    path = export(model, torch.rand(3, 4), dynamic=[{0: Dim("rows", max=9)}])
    _, module = compiled(path, SETTINGS.replace(exclude_ops="lgamma"))
    for rows in (2, 3, 4) * (REPEATS_IF_VARIED + 2):
        x = torch.rand(rows, 4) + 0.1
        torch.testing.assert_close(module(x).cpu(), model(x), atol=1e-3, rtol=1e-3)
    if not module.replayer.replays and not gpu_problem():
        pytest.skip("this TensorRT cannot capture engines with dynamic sizes")
    assert len(module.replayer.replays) == 2


@pytest.mark.skipif(not gpu_problem(), reason="a real engine cannot be told to refuse")
def test_an_engine_that_refuses_leaves_the_others_their_graph():
    model, x = around(torch.lgamma), torch.rand(3, 4)
    partition, module = compiled(export(model, x), SETTINGS.replace(exclude_ops="lgamma"))
    next(iter(module.engines.values())).is_capturable = False
    for _ in range(6):
        assert_matches(module, partition, model, torch.rand(3, 4) + 0.1)
    assert len(module.replayer.replays) == 1


def test_threads_get_their_own_results():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    _, module = compiled(export(model, torch.rand(3, 4)), SETTINGS.replace(exclude_ops="tanh"))
    inputs = torch.rand(24, 3, 4)
    with ThreadPoolExecutor(4) as pool:
        results = torch.stack(list(pool.map(module, inputs)))
    torch.testing.assert_close(results.cpu(), model(inputs), atol=3e-3, rtol=0)


def test_a_kind_of_call_earns_its_place_and_keeps_it_while_it_is_used():
    shelf = Shelf(repeats=2)

    def call(key):
        if shelf.find(key) is None and shelf.earns_place(key):
            shelf.keep(key, object())

    for key in [*range(1000), *range(100, 200)]:  # as the lengths of a growing sequence come
        call(key)
    assert not shelf.kept
    for key in [*range(MOST_KEPT + 1)] * IDLE_CALLS:
        call(key)
    assert set(shelf.kept) == set(range(MOST_KEPT))
    for key in [*range(1, MOST_KEPT + 1)] * IDLE_CALLS:
        call(key)
    assert set(shelf.kept) == set(range(1, MOST_KEPT + 1))


@pytest.mark.parametrize(
    ("middle", "op"),
    [
        (lambda x: x.masked_fill(x > 0, x[0, 0]), "masked_fill"),
        (lambda x: torch.linalg.cholesky(x[:, :3]), "linalg_cholesky"),
        (lambda x: (x.long() @ x.long().T).float(), "matmul"),
        (lambda x: x + torch.rand_like(x), "rand_like"),
    ],
)
def test_an_op_that_needs_the_host_is_in_no_graph(middle, op):
    with session_of(around(middle), torch.eye(3, 4), min_block_size=1, exclude_ops=op) as session:
        graph = executable_graph(session.partition())
    recorded = [name for names, is_recorded in stretches_of(graph) if is_recorded for name in names]
    assert recorded and op in {node.short_op for node in graph.ops}
    assert op not in {graph[name].short_op for name in recorded}


@pytest.mark.parametrize("op", ["aten.as_strided.default", "aten.neg_.default"])
def test_where_an_op_relies_on_memory_only_engines_are_recorded(op):
    model = around(lambda x: x.lgamma().neg())
    with session_of(model, torch.ones(4), min_block_size=1, exclude_ops="neg") as session:
        graph = executable_graph(session.partition())
    assert len(stretches_of(graph)) == 1
    nodes = tuple(node._replace(op=op) if node.name == "neg" else node for node in graph.nodes)
    stretches = stretches_of(Snapshot(graph.name, nodes))
    assert [names for names, is_recorded in stretches if not is_recorded] == [
        ("lgamma", "neg"),
        ("output",),
    ]


def test_the_listed_ops_exist_and_none_gives_a_size_from_its_data():
    for name in ATEN_OPS - {"index", "arange"}:
        packet = getattr(torch.ops.aten, name)
        for overload in set(packet.overloads()) - {w.partition(".")[2] for w in WAITING}:
            tags = set(getattr(packet, overload).tags)
            assert not tags & {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
