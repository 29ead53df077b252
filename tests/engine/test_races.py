"""A kernel that reads a residual before the kernel ahead of it has written it."""

import pytest
import torch
from torch import nn

import trtviz
from compiler.device.gpus import overlaps_kernels
from compiler.device.kernels import kernels_in
from compiler.engine.builder import build_engine
from compiler.engine.mending import faults, mender
from compiler.runtime.steadiness import repeated_runs
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import gpu_engine
from tests.support import check_converts, export, sole_source

EARLY = "a residual that is read too early"
IMAGES, TOKENS, ROWS = (2, 64, 56, 56), (2, 640, 64), (392, 384)

pytestmark = pytest.mark.skipif(not overlaps_kernels(), reason="this GPU's kernels take turns")


class Wired(nn.Module):
    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def conv(inputs, outputs, taps=1):
    return nn.Conv2d(inputs, outputs, taps, padding=taps // 2)


def normed(*sizes):
    return nn.Sequential(conv(*sizes), nn.BatchNorm2d(sizes[1])).eval()


def side_by_side():
    return Wired(lambda x, a, b: (a(x) + b(x)).relu(), conv(64, 256), conv(64, 256))


def linears(wiring):
    return Wired(wiring, nn.Linear(64, 256), nn.Linear(256, 256), nn.Linear(256, 64))


def gated_mixing(x, widen, norm, mix):
    """As in gMLP."""
    gate, mixed = nn.functional.gelu(widen(x)).chunk(2, -1)
    return gate * mix(norm(mixed).mT).mT


def added_to_its_product(first, *layers):
    def wiring(x, product, *layers):
        return (product(y := first(x, *layers)) + y).tanh()

    return lambda: Wired(wiring, nn.Linear(384, 384), *(make() for make in layers))


def looped(x, product):
    """Only from the second step on does the product follow the kernel that writes its residual."""

    def body(step, state, other):
        state = (product(state) + state).relu().softmax(1)
        return step + 1, state, other + state

    start = torch.tensor(0), (state := x.cumsum(1)), state.cumsum(2).cumsum(3)
    return torch.while_loop(lambda step, *_: step < 5, body, start)[1:]


RACING = {
    "two convolutions": (side_by_side, IMAGES),
    "three, with norms": (
        lambda: Wired(
            lambda x, a, b, c, d: d((a(x) + b(x) + c(x)).relu()),
            *(normed(64, 64, n) for n in (3, 1, 5, 1)),
        ),
        IMAGES,
    ),
    "an input": (lambda: Wired(lambda x, a: a(x) + x, nn.Linear(64, 64)), (640, 64)),
    "after a norm": (
        lambda: nn.Sequential(
            nn.GroupNorm(8, 64),
            nn.MaxPool2d(2),
            nn.InstanceNorm2d(64),
            Wired(lambda x, a, b, c: c((a(x) + b(x)).relu()), *(normed(64, 64) for _ in range(3))),
        ),
        IMAGES,
    ),
    "a gate beside a norm": (
        lambda: Wired(gated_mixing, nn.Linear(128, 768), nn.LayerNorm(384), nn.Linear(196, 196)),
        (2, 196, 128),
    ),
    "after a softmax": (
        added_to_its_product(lambda x, a: a(x).softmax(0) * 99, lambda: nn.Linear(384, 384)),
        ROWS,
    ),
    "after a lookup and a norm": (
        added_to_its_product(
            lambda x, a: a(x[torch.arange(392) * 5 % 392]), lambda: nn.LayerNorm(384)
        ),
        ROWS,
    ),
    "after a copy": (added_to_its_product(lambda x: x.roll(3, 0)), ROWS),
    "after a pooling": (
        lambda: Wired(lambda x, a: a(y := nn.functional.max_pool2d(x, 2)) + y, conv(64, 64)),
        IMAGES,
    ),
    "in a loop": (lambda: Wired(looped, conv(64, 64)), IMAGES),
    "a gate": (lambda: linears(lambda x, a, b, c: c(b(y := a(x.flatten(0, 1))) * y)), TOKENS),
    "through a view": (
        lambda: linears(lambda x, a, b, c: c(b((y := a(x)).flatten(0, 1)).view(y.shape) + y)),
        TOKENS,
    ),
}


def is_mended(model, x, dynamic=None):
    built = build_engine(sole_source(model, x, dynamic=dynamic), keep=False)
    return any(EARLY in line for line in built.log)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", RACING)
def test_the_sum_gets_a_kernel_of_its_own(name, dtype):
    make, shape = RACING[name]
    model, x = make().to(dtype), torch.randn(shape, dtype=dtype)
    assert is_mended(model, x)
    check_converts(model, x)


def test_the_same_with_dynamic_sizes():
    assert is_mended(side_by_side(), torch.randn(IMAGES), [{0: torch.export.Dim("batch", max=8)}])


def test_the_same_under_each_profile():
    path = export(side_by_side(), torch.randn(IMAGES), dynamic=[{0: torch.export.Dim("b", max=8)}])
    settings = trtviz.Settings(min_block_size=1, shape_profiles=["x.0=1:1"])
    with trtviz.open(path, settings, in_process=True) as session:
        [engine] = session.build()
    assert not engine.fault and sum(EARLY in line for line in engine.log) == 2


def test_a_product_that_only_multiplies_the_last_result_stays_fused():
    model = linears(lambda x, a, b, c: c(nn.functional.gelu(b(nn.functional.gelu(a(x))))))
    assert not is_mended(model, torch.randn(TOKENS))


def test_a_residual_from_further_back_stays_fused():
    layers = conv(64, 64), conv(64, 64, 3), conv(64, 64)
    model = Wired(lambda x, a, b, c: (c(b(y := a(x).relu()).relu()) + y).relu(), *layers)
    assert not is_mended(model, torch.randn(IMAGES))


@pytest.mark.parametrize("layer", [conv, normed])
def test_a_sum_of_two_products_is_taken_out_of_both_at_once(layer):
    layers = layer(64, 64), layer(64, 64, 3), layer(64, 256), layer(64, 256), conv(256, 64)
    model = Wired(lambda x, a, b, c, d, e: e((c(b(a(x).relu()).relu()) + d(x)).relu()), *layers)
    x = torch.randn(IMAGES)
    built = build_engine(sole_source(model, x), keep=False)
    [summing] = [kernel for kernel in kernels_in(built.plan) if "add" in kernel.nodes]
    assert len(built.log) == 1 and summing.kind == "function"
    check_converts(model, x)


def test_a_gpu_whose_kernels_take_turns_keeps_the_fusion(monkeypatch):
    monkeypatch.setattr(faults, "overlaps_kernels", lambda: False)
    assert not is_mended(side_by_side(), torch.randn(IMAGES))


@pytest.mark.gpu
class TestOnAGpu:
    @pytest.fixture(params=["two convolutions", "after a softmax"])
    def unmended(self, request, monkeypatch, tmp_path):
        """When these tests fail on every supported release, the entry in ``FAULTS`` can go."""
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("the race is known only on GPUs of compute capability 9.0")
        monkeypatch.setenv("TRTVIZ_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(mender, "FAULTS", [])
        make, shape = RACING[request.param]
        return make(), torch.randn(shape)

    @pytest.mark.parametrize("name", RACING)
    def test_a_mended_engine_repeats_itself(self, name):
        make, shape = RACING[name]
        x = torch.randn(shape)
        engine = gpu_engine(sole_source(make(), x))
        assert all(repeated_runs(engine, [x]).other is None for _ in range(10))

    def test_the_check_catches_it_each_time(self, unmended):
        spec = sole_source(*unmended)
        test, engine = known_answers(spec), gpu_engine(spec)
        assert all(test.fault(engine) for _ in range(10))

    def test_verify_blames_tensorrt(self, unmended):
        settings = trtviz.Settings(min_block_size=1)
        with trtviz.open(export(*unmended), settings, in_process=True) as session:
            assert [output.cause for output in session.verify().outputs] == ["tensorrt"]

    def test_compile_cures_it(self, unmended):
        model, x = unmended
        with pytest.warns(UserWarning, match="barrier"):
            module = trtviz.compile(export(model, x), trtviz.Settings(min_block_size=1))
        for sign in (1, -1) * 10:
            torch.testing.assert_close(module(sign * x).cpu(), model(sign * x), atol=0.01, rtol=0)
