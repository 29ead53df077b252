"""``torch.compile`` with trtviz does what eager PyTorch does."""

import copy
import gc
import weakref
from functools import partial

import pytest
import torch
from torch import nn

import trtviz
from compiler.dynamo import builds, weight_sets
from compiler.engine.builder import build_engine
from compiler.worker import assemble

assert_same = partial(torch.testing.assert_close, check_stride=True, atol=1e-5, rtol=1e-5)
X = torch.randn(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)
        self.register_buffer("shift", torch.randn(4))
        self.scale = 0.5

    def forward(self, x):
        return self.last(self.first(x).tanh() * self.scale + self.shift)


def test_torch_finds_the_backend_by_its_name(built):
    compiled = torch.compile(lambda x: x.sin() + 1, backend="trtviz", options={"min-block-size": 1})
    assert_same(compiled(X), X.sin() + 1, atol=2e-3)
    assert built == [1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"presicion": "fp16"}, "no option 'presicion'. Did you mean precision"),
        ({"sav": "graphs"}, "Did you mean save"),
        ({"save": True}, "must be the path of a folder"),
        ({"watch": False}, "must be contents or versions"),
        ({"min_block_size": 0}, "1 or more"),
    ],
)
def test_bad_options_are_named(compile_, options, said):
    with pytest.raises(Exception, match=said):
        compile_(torch.sin, **options)(X)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@torch.no_grad()
def test_changed_weights_are_never_served_stale(compile_, built, device):
    net, x = Net().to(device), X.to(device)
    compiled, lent = compile_(net), torch.from_dlpack(net.shift)
    changes = [
        lambda: None,
        lambda: net.first.weight.mul_(2),
        lambda: net.first.weight.data[1, 2].add_(1),
        lambda: setattr(net.last.bias, "data", x.new_ones(2)),
        lambda: setattr(net.last, "weight", nn.Parameter(torch.randn_like(x))),
        lambda: lent.fill_(3),
        lambda: net.load_state_dict(Net().state_dict()),
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_same(compiled(x), net(x))
    assert built == [1] * len(changes)


@pytest.mark.parametrize("watch", ["contents", "versions"])
@torch.no_grad()
def test_weights_are_hashed_only_after_a_change(compile_, built, monkeypatch, watch):
    hashed, digest_of = [], weight_sets.digest_of
    monkeypatch.setattr(weight_sets, "digest_of", lambda x: hashed.append(x) or digest_of(x))
    net = Net()
    compiled = compile_(net, watch=watch)
    changes = [
        lambda: None,
        lambda: net.load_state_dict(Net().state_dict()),
        lambda: setattr(net.last.bias, "data", torch.ones(2)),
        lambda: setattr(net, "shift", net.shift + 1),
    ]
    for change in changes:
        change()
        assert_same(compiled(X), net(X))
        hashed.clear()
        assert_same(compiled(X), net(X))
        assert not hashed
    net.first.bias.data.add_(1)
    compiled(X)
    assert len(built) == len(changes) + (watch == "contents")


@torch.no_grad()
def test_each_instance_has_its_own_engines_and_frees_them(compile_, monkeypatch):
    modules, build = [], builds.build

    def watched(*arguments):
        modules.append(weakref.ref((made := build(*arguments)).module))
        return made

    monkeypatch.setattr(builds, "build", watched)
    nets = [Net(), Net()]
    for net in nets * 2:
        assert_same(compile_(net)(X), net(X))
    del net, nets[:]
    gc.collect()
    gc.collect()  # the first one frees the weights, and with that lets go of the engines
    assert [module() for module in modules] == [None, None]


@torch.no_grad()
def test_a_recompile_takes_its_engines_from_the_cache(compile_, monkeypatch):
    """On the emulator nothing is built, so this builds each engine as a GPU's runner would."""
    cached, emulated = [], assemble.emulated_engine

    def build_too(spec):
        cached.append(build_engine(spec).cached)
        return emulated(spec)

    monkeypatch.setattr(assemble, "emulated_engine", build_too)
    net = Net()
    compile_(net, exclude_ops="tanh")(X)
    torch.compiler.reset()
    net.last.bias.add_(1)
    compile_(net, exclude_ops="tanh")(X)
    assert cached == [False, False, True, False]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("step", torch.zeros(()))

    def forward(self, x):
        self.total.data.add_(x.relu_().sum(0))
        self.step = self.step + 1
        return self.total * self.step


def test_inputs_and_buffers_are_written(compile_, built):
    model, eager = Stateful(), Stateful()
    compiled = compile_(model)
    with pytest.warns(UserWarning, match="now its inputs"):
        for _ in range(7):
            x, same = X.clone(), X.clone()
            assert_same(
                (compiled(x), x, model.state_dict()), (eager(same), same, eager.state_dict())
            )
    assert list(filter(None, built)) == [1] * 4  # torch 2.11 also makes graphs with no op


def test_views_outlast_a_break(compile_, built):
    def function(x):
        y, row = x.sin().t(), x[0]
        half = y.mul_(2).chunk(2)[0]
        torch._dynamo.graph_break()
        row.zero_()
        half.add_(1)
        torch._dynamo.graph_break()
        return y.t().view(-1) + x.sum()

    x, same = X.clone(), X.clone()
    assert_same((compile_(function)(x), x), (function(same), same))
    assert built == [1, 1, 1]


@torch.inference_mode()
def test_sizes_and_floats_may_change(compile_, built):
    net = Net()
    compiled = compile_(lambda x, n: (net(x).view(-1) + n, x.shape[0] * 2))
    for rows, n in ((2, 3), (3, 4), (64, 9), (65, 9), (70, -2)):
        x = torch.randn(rows, 4)
        assert_same(compiled(x, n), (net(x).view(-1) + n, rows * 2))
    assert built[:3] == [1, 1, 1] and len(built) == 4
    for net.scale in (1.5, 2.5, 3.5, 4.5, 5.5, 6.5):
        assert_same(compiled(x, 2)[0], net(x).view(-1) + 2)
    assert len(built) == 8


def test_a_range_is_kept_to_until_a_call_leaves_it(compile_, built):
    compiled = compile_(lambda x: x.sin(), shape_ranges="x.0=1:4:200")
    for rows in (2, 3, 200):
        compiled(torch.ones(rows))
    assert len(built) == 2
    with pytest.warns(UserWarning, match="In this call, x.0 is 201"):
        assert_same(compiled(torch.ones(201)), torch.ones(201).sin())


def test_autocast_of_the_caller_and_within(compile_, built):
    def function(x):
        with torch.autocast("cpu", enabled=False):
            exact = x @ x.T
        return exact, x @ x.T

    with torch.autocast("cpu"):
        assert_same(compile_(function)(X), function(X), rtol=1e-2)
    assert built == [1]


def test_gradients_are_never_dropped(compile_, built):
    net = Net()
    eager, compiled = copy.deepcopy(net), compile_(net)

    def step(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(X).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return list(model.parameters())

    assert_same(step(compiled), step(eager))
    with pytest.warns(UserWarning, match="being trained"):
        assert_same(step(compiled), step(eager))
    assert built == [1]
    with torch.no_grad():
        assert_same(compiled(X), eager(X))
    assert built == [1, 1]


def test_second_derivatives(compile_):
    def curvature(function, x):
        [slope] = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    def function(x):
        return (x.sin() * x).sum()

    x = X.clone().requires_grad_()
    assert_same(curvature(compile_(function), x), curvature(function, x))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, weight: x.mul_(weight), "writes to its inputs"),
        (lambda x, weight: x * weight + torch.rand(4), "draws random numbers"),
    ],
)
def test_what_engines_cannot_differentiate_runs_in_pytorch(compile_, function, cause):
    def gradient(function):
        weight = torch.ones(4, requires_grad=True)
        return torch.autograd.grad(function(X.clone(), weight).sum(), weight)

    with pytest.warns(UserWarning, match=rf"test_backend.py:\d+\): It runs in PyTorch.*{cause}"):
        assert_same(gradient(compile_(function)), gradient(function))
    with pytest.raises(trtviz.CheckFailed, match=cause):
        gradient(compile_(function, require_full_compilation=True))


@pytest.mark.filterwarnings("ignore:.*It runs in PyTorch")
@pytest.mark.parametrize("transform", [torch.func.grad, torch.vmap])
def test_a_function_transform_gives_what_eager_does(compile_, transform):
    def function(x):
        return transform(lambda row: row.sin().sum())(x)

    assert_same(compile_(function)(X), function(X))


def test_a_view_from_within_vmap_stays_a_view(compile_):
    x = X.clone()
    with pytest.warns(UserWarning, match="within vmap"):
        compile_(lambda x: torch.vmap(lambda row: row[0])(x))(x).zero_()
    assert not x[:, 0].any()


def test_a_hook_on_a_tensor_is_called(compile_):
    def function(x):
        y = x * 2
        y.register_hook(lambda gradient: gradient * 3)
        return y + 1

    x = X.clone().requires_grad_()
    assert torch.autograd.grad(compile_(function)(x).sum(), x)[0].eq(6).all()


def test_a_grad_mode_that_the_graph_sets_stays(compile_):
    def function(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        compile_(function)(X)
        assert not torch.is_grad_enabled()


@torch.no_grad()
def test_the_fused_transformer_ops_are_one_engine(compile_, built):
    first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
    second.eval()

    def function(x, padding, causal):
        x = second(first(x, src_key_padding_mask=padding), causal)
        return first.self_attn(x, x, x, padding)

    padding, causal = torch.tensor([[0, 0, 1], [0, 0, 0]]).bool(), torch.ones(3, 3).triu(1).bool()
    given = torch.randn(2, 3, 8), padding, causal
    compiled = compile_(function, require_full_compilation=True)
    assert_same(compiled(*given), function(*given), check_stride=False)
    assert built == [1]


@torch.no_grad()
def test_quantized_weights_before_and_after_dynamo_has_marked_them(compile_, built):
    quantization = pytest.importorskip("torchao.quantization")
    net, x = nn.Sequential(nn.Linear(32, 32)), torch.randn(2, 32)
    quantization.quantize_(net, quantization.Int8WeightOnlyConfig())
    assert_same(compile_(net)(x), net(x))
    assert built == [1]
    assert_same(
        trtviz.compile(net, trtviz.Settings(runner="emulator"), example_inputs=x)(x), net(x)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@torch.no_grad()
def test_on_a_gpu(compile_, device):
    net, x = Net().to(device), X.to(device)
    compiled = compile_(net, runner="gpu")
    for _ in range(2):
        assert_same(compiled(x), net(x), atol=5e-3)
        net.last.weight.data.mul_(2)


@pytest.mark.gpu
@torch.no_grad()
def test_a_write_by_a_replayed_cuda_graph_is_seen(compile_):
    net, x, step = Net().cuda(), X.cuda(), torch.cuda.CUDAGraph()
    compiled = compile_(net, runner="gpu")
    with torch.cuda.graph(step):
        net.last.bias.add_(1)
    for _ in range(2):
        assert_same(compiled(x), net(x), atol=5e-3)
        step.replay()


@pytest.mark.gpu
@torch.no_grad()
def test_it_can_be_captured_into_the_callers_graph(compile_, built):
    net, x, graph = Net().cuda(), X.cuda(), torch.cuda.CUDAGraph()
    compiled = compile_(net, runner="gpu")
    compiled(x)
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.normal_()
    graph.replay()
    assert_same((result, compiled(x)), (net(x), net(x)), atol=5e-3)
    assert built == [1]
