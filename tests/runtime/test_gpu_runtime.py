"""Real engines: streams, CUDA graphs, shipping and profiling."""

import gc
import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import trtviz
from compiler.base import cache
from compiler.program.private_cuda import ATTENTION, attend_by_cudnn, current_stream_handle
from compiler.runtime import kernel_cache
from compiler.runtime.kernel_cache import Kernels
from tests.support import export

pytestmark = pytest.mark.gpu


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3)
        self.register_buffer("shift", torch.rand(4, 1, 1) + 1)

    def forward(self, x):
        y = torch.relu(self.first(x)) * 2 + 1
        return torch.sigmoid(self.second(y)) + self.shift


@pytest.fixture
def net():
    return Net().eval()


@pytest.fixture
def path(net):
    return export(net, torch.randn(2, 3, 16, 16))


def assert_right(result, net, x):
    torch.testing.assert_close(result.cpu(), net(x.cpu()), atol=5e-3, rtol=5e-3)


def graphs_of(module):
    return len(module.replayer.replays) if module.replayer else 0


@pytest.mark.parametrize("excluded", [(), ("relu",)])
@pytest.mark.parametrize("graphs", [True, False])
def test_a_later_call_leaves_earlier_results_alone(net, path, excluded, graphs):
    settings = trtviz.Settings(min_block_size=1, exclude_ops=excluded, cuda_graphs=graphs)
    module = trtviz.compile(path, settings)
    inputs = [torch.randn(2, 3, 16, 16, device="cuda") for _ in range(4)]
    results = [module(x) for x in inputs]
    assert len(module.engines) == 1 + len(excluded)
    assert graphs_of(module) == graphs
    for result, x in zip(results, inputs):
        assert_right(result, net, x)


@pytest.mark.parametrize("graphs", [True, False])
def test_it_runs_on_the_callers_stream(net, path, graphs):
    module = trtviz.compile(path, trtviz.Settings(cuda_graphs=graphs))
    busy, runs = torch.randn(4096, 4096, device="cuda"), []
    for stream in [torch.cuda.Stream() for _ in range(6)]:
        with torch.cuda.stream(stream):
            # The input exists only once this stream has got through the products.
            x = torch.randn(2, 3, 16, 16, device="cuda") + (busy @ busy @ busy).mean() * 0
            runs.append((module(x), x))
    torch.cuda.synchronize()
    for result, x in runs:
        assert_right(result, net, x)


def test_awkward_inputs(net, path):
    module = trtviz.compile(path)
    wide = torch.randn(2 * 3 * 16 * 16 + 1, device="cuda")
    strided = torch.randn(2, 16, 16, 3, device="cuda").permute(0, 3, 1, 2)
    tracked = torch.randn(2, 3, 16, 16, device="cuda", requires_grad=True)
    for x in (wide[1:].view(2, 3, 16, 16), strided, tracked, torch.randn(2, 3, 16, 16)):
        with torch.inference_mode(x is strided):
            assert_right(module(x), net, x.detach())
    with pytest.raises(trtviz.InputError, match=r"must be f32\[2,3,16,16\]"):
        module(torch.randn(1, 3, 16, 16, device="cuda"))


def test_it_can_be_captured_into_the_callers_graph(net, path):
    module, x = trtviz.compile(path), torch.randn(2, 3, 16, 16, device="cuda")
    for _ in range(3):  # by now, its own graph has taken the engine's context
        module(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = module(x)
    x.normal_()
    graph.replay()
    assert_right(result, net, x)


def test_kernels_are_kept_between_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    settings = trtviz.Settings(check=False)  # a passed check is kept beside the kernels
    trtviz.compile(path, settings)
    [first] = cache.entries("kernels")
    trtviz.compile(path, settings)
    [second] = cache.entries("kernels")
    assert second.size == first.size > 100
    assert second.used > first.used


def test_kernels_are_saved_after_inference(net, monkeypatch):
    dynamic, unchecked = [{0: torch.export.Dim("batch", max=8)}], trtviz.Settings(check=False)
    module = trtviz.compile(export(net, torch.randn(2, 3, 16, 16), dynamic=dynamic), unchecked)
    saves, save = [], Kernels.save
    monkeypatch.setattr(Kernels, "save", lambda kernels: saves.append(save(kernels)))
    for batch in (3, 5):
        module(torch.randn(batch, 3, 16, 16))
    assert len(saves) == 1
    del module
    gc.collect()
    assert len(saves) == 2


def test_an_engine_starts_from_the_kernels_of_the_one_before(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
    settings, layer = trtviz.Settings(check=False, min_block_size=1), nn.Softmax(1)

    def stored_bytes(source):
        cache.clear("kernels")
        trtviz.compile(source, settings)
        return sum(entry.size for entry in cache.entries("kernels"))

    monkeypatch.setattr(kernel_cache, "_last_saved", {})
    first = stored_bytes(path)
    assert stored_bytes(export(layer, torch.randn(4, 9))) > first


def test_the_current_streams_handle():
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            assert current_stream_handle(torch.cuda.current_device()) == stream.cuda_stream


class Spy:
    """An execution context that notes the stream and the device of each run."""

    def __init__(self, context):
        self.context, self.runs = context, []

    def __getattr__(self, name):
        return getattr(self.context, name)

    def execute_async_v3(self, stream):
        self.runs.append((stream, torch.cuda.current_device()))
        return self.context.execute_async_v3(stream)


def spy_on(engine):
    engine._launcher.contexts[0] = Spy(engine.context)


def test_it_follows_the_default_stream_without_running_on_it(net, path):
    module = trtviz.compile(path, trtviz.Settings(cuda_graphs=False))
    [engine] = module.engines.values()
    spy_on(engine)
    busy = torch.randn(4096, 4096, device="cuda")
    with torch.cuda.device(torch.cuda.device_count() - 1):
        for _ in range(3):
            x = torch.randn(2, 3, 16, 16, device="cuda:0") + (busy @ busy @ busy).mean() * 0
            assert_right(module(x), net, x)
    assert [(bool(stream), device) for stream, device in engine.context.runs] == [(True, 0)] * 3


def test_an_engine_that_cannot_be_captured_is_enqueued(net, path):
    module, x = trtviz.compile(path), torch.randn(2, 3, 16, 16, device="cuda")
    [engine] = module.engines.values()
    spy_on(engine)
    engine.context.is_stream_capturable = lambda stream: False
    for _ in range(3):
        assert_right(module(x), net, x)
    assert not graphs_of(module)


FAILING_RUN = """
import sys, torch, trtviz
module = trtviz.load(sys.argv[1])
table, good, bad = torch.ones(4, 8).cuda(), torch.tensor([3]).cuda(), torch.tensor([4]).cuda()
for _ in range(3):
    module(table, good)
torch.cuda.set_sync_debug_mode("error")
result = module(table, good)
torch.cuda.set_sync_debug_mode("default")
print("sum", result.sum().item(), flush=True)
module(table, bad)
torch.cuda.synchronize()
"""


@pytest.mark.parametrize("graphs", [True, False])
def test_an_index_out_of_range_is_a_device_side_assert(tmp_path, graphs):
    """In a process of its own, which can use the GPU no more."""
    path = export(lambda x, i: nn.functional.embedding(i, x), torch.ones(4, 8), torch.tensor([1]))
    settings = trtviz.Settings(require_full_compilation=True, cuda_graphs=graphs)
    with trtviz.open(path, settings, in_process=True) as session:
        session.save(tmp_path / "built")
    command = [sys.executable, "-c", FAILING_RUN, tmp_path / "built"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "sum 8.0" in run.stdout, run.stderr
    assert "device-side assert" in run.stderr


def test_a_built_folder_runs_in_a_new_process(net, path, tmp_path):
    x = torch.randn(2, 3, 16, 16)
    settings = trtviz.Settings(min_block_size=1, exclude_ops=["relu", "add"])
    with trtviz.open(path, settings, in_process=True) as session:
        session.save(tmp_path / "built")
    path.unlink()
    torch.save(x, tmp_path / "x.pt")
    script = (
        "import torch, trtviz\n"
        "torch.save(trtviz.load('built')(x=torch.load('x.pt').cuda()), 'y.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_right(torch.load(tmp_path / "y.pt"), net, x)


def test_engines_for_another_gpu_are_named(path, tmp_path):
    with trtviz.open(path, in_process=True) as session:
        session.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["gpu"] = "Old card (compute capability 7.0)"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(trtviz.InputError, match=r"built for Old card.*trtviz build"):
        trtviz.load(tmp_path)


def test_a_profile_maps_layers_back_to_nodes(path):
    settings = trtviz.Settings(min_block_size=1, exclude_ops="sigmoid")
    with trtviz.open(path, settings, in_process=True) as session:
        measured = trtviz.profile(session)
        assert list(measured.blocks) == [block.name for block in session.partition().blocks]
        assert 0 < measured.compiled.low <= measured.compiled.median <= measured.compiled.high
        assert {"conv2d", "conv2d_1", "sigmoid"} <= measured.node_times().keys()
        assert {"first", "second"} <= {layer.module for layer in measured.layers}
        assert trtviz.profiling.saved_profile(session) == measured
        assert sum(measured.breakdown) == pytest.approx(measured.compiled.median)
        assert min(measured.breakdown) >= 0 and measured.torch_compile is None


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("cache", torch.zeros(1, 2, 4, 8))

    def forward(self, x):
        self.cache.index_copy_(2, self.steps, x.exp())
        self.steps += 1
        return self.cache.sum(2)


def test_a_model_that_counts_its_steps_is_profiled_beside_torch_compile():
    path = export(Counting(), torch.randn(1, 2, 1, 8))
    with trtviz.open(path, trtviz.Settings(min_block_size=1), in_process=True) as session:
        measured = trtviz.profile(session, torch_compile=True)
    assert measured.cuda_graphs and measured.torch_compile.median > 0


def test_each_shape_profile_runs_its_own_calls(net):
    path = export(net, torch.randn(4, 3, 16, 16), dynamic=[{0: torch.export.Dim("n", max=64)}])
    module = trtviz.compile(path, trtviz.Settings(shape_profiles=["x.0=1:1", "x.0=1:4:8"]))
    [engine] = module.engines.values()
    for batch, profile in ((1, 1), (64, 0), (8, 2), (1, 1), (9, 0)):
        x = torch.randn(batch, 3, 16, 16)
        assert_right(module(x), net, x)
        assert engine.context.active_optimization_profile == profile


def test_engines_work_in_the_same_memory(path):
    module = trtviz.compile(path, trtviz.Settings(min_block_size=1, exclude_ops="relu"))
    first, second = module.engines.values()
    sizes = [engine.engine.device_memory_size_v2 for engine in (first, second)]
    assert first.workspace is second.workspace and len(first.workspace.scratch) == max(sizes)


def test_tuning_keeps_the_fastest_candidate(path):
    with trtviz.open(path, trtviz.Settings(exclude_ops="relu"), in_process=True) as session:
        best, measured = trtviz.tune(session)
    times = [candidate.timing.median for candidate in measured.candidates]
    assert len(times) > 1
    assert times == sorted(times)
    assert best.min_block_size == measured.candidates[0].min_block_size


def test_fused_layers_are_a_stage(path):
    with trtviz.open(path, in_process=True) as session:
        assert "_run_on_acc_0.engine" in session.stage_names()
        fused = session.snapshot("acc_0.engine")
    assert {"conv2d", "relu"} <= {name for layer in fused.ops for name in layer.origin.nodes}
    assert len(fused.output.inputs) == 1
    assert all(layer.inputs and layer.value.dtype != "?" for layer in fused.ops)


@pytest.mark.gpu
@pytest.mark.parametrize("mask_shape", [None, (1, 1200), (2, 1, 1, 1200)])
def test_one_query_gets_cudnns_kernel_wherever_torch_ranks_it(mask_shape):
    query = torch.randn(2, 8, 1, 64).half().cuda()
    key, value = torch.randn(2, 2, 2, 1200, 64).half().cuda()
    mask = mask_shape and torch.randn(mask_shape).half().cuda()
    operands, options = (query, key, value, mask), {"scale": 0.2, "enable_gqa": True}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = ATTENTION(*operands, **options)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = attend_by_cudnn(*operands, **options)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-2)
    assert profile.events()[0].name == "aten::_scaled_dot_product_cudnn_attention"
