"""What differs when the reference runs on a GPU, or in the process of someone who uses one."""

import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import trtviz
from compiler.program.fourier_ops import BY_POINTS, IRFFT
from compiler.worker.checking.answers import known_answers
from compiler.worker.engines import emulated_engine
from tests.support import export, sole_source
from tests.verifying.verifying_support import normalize, verified

SWITCHES = """
import sys, torch
from compiler.worker.verifying.runs import exact_eager
backends = torch.backends
ops = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
exec(sys.argv[1])
before = [op.fp32_precision for op in ops]
with exact_eager():
    assert {op.fp32_precision for op in ops} == {"ieee"}
    assert not backends.cuda.matmul.allow_tf32 and not backends.cudnn.allow_tf32
assert [op.fp32_precision for op in ops] == before
assert eval(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        (
            "torch.set_float32_matmul_precision('medium')",
            "torch.get_float32_matmul_precision() == 'medium' and backends.cudnn.allow_tf32",
        ),
        (
            "backends.cuda.matmul.fp32_precision = 'tf32'; ops[1].fp32_precision = 'ieee'",
            "backends.cudnn.rnn.fp32_precision == 'tf32'",
        ),
    ],
)
def test_the_callers_precision_is_set_aside_and_put_back(setting, kept):
    subprocess.run([sys.executable, "-c", SWITCHES, setting, kept], check=True)


def test_the_seed_of_every_gpu_is_left_alone(monkeypatch):
    path, seeds = export(torch.sin, torch.randn(4)), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    assert verified(path).passed
    assert not seeds


def assigned(cache, places, new):
    cache = cache.clone()
    cache[:, places] = new
    return cache


@pytest.mark.parametrize("write", [assigned, lambda cache, *new: cache.index_copy(1, *new)])
@pytest.mark.parametrize("most", [8, 12])
def test_the_order_of_made_up_writes_fails_no_model(write, most):
    count = torch.export.Dim("count", max=most)
    inputs = torch.randn(2, 8), torch.arange(3), torch.randn(2, 3)
    result = verified(export(write, *inputs, dynamic=[{}, {0: count}, {1: count}]))
    assert result.passed
    assert any("one place twice" in warning for warning in result.warnings) == (most > 8)


@pytest.mark.gpu
def test_a_bad_index_is_named_and_leaves_the_gpu_usable(tmp_path):
    table = torch.randn(4, 8)
    path = export(lambda x, i: functional.embedding(i, x), table, torch.tensor([1]))
    torch.save((table, torch.tensor([4])), tmp_path / "bad.pt")
    with pytest.raises(trtviz.InputError, match=r"bad.pt cannot be used.*embedding.*out of range"):
        verified(path, runner="gpu", inputs=[str(tmp_path / "bad.pt")])
    assert verified(path, runner="gpu").passed


@pytest.mark.gpu
def test_a_made_up_batch_that_fails_an_assert_is_left_out():
    def only_zeros(x):
        torch._assert_async((x == 0).all(), "zeros only")
        return x + 1

    result = verified(export(only_zeros, torch.zeros(4)), runner="gpu")
    assert result.passed
    assert any("was left out" in warning for warning in result.warnings)


@pytest.mark.gpu
@pytest.mark.parametrize("excluded", [(), ("matmul",)])
def test_an_op_with_no_kernel_for_the_gpu_runs(excluded):
    path = export(lambda x: (x @ x).float().sin(), torch.randint(3, (4, 4)))
    assert verified(path, runner="gpu", exclude_ops=excluded).passed


@pytest.mark.gpu
def test_sizes_that_an_op_reads_on_the_host_get_there():
    path = export(lambda x, n: x.tensor_split(n)[0].sin(), torch.randn(6), torch.tensor([2, 5]))
    assert verified(path, runner="gpu", inputs=["@example"]).passed


@pytest.mark.gpu
@pytest.mark.parametrize("excluded", [(), ("irfft",)])
def test_a_spectrum_that_no_real_signal_has(excluded):
    """At this length, cuFFT does not ignore the imaginary part of the first term."""
    real, imag = torch.randn(4097), torch.randn(4097)
    imag[0] = 100
    path = export(lambda real, imag: torch.fft.irfft(torch.complex(real, imag)), real, imag)
    assert verified(path, runner="gpu", exclude_ops=excluded).passed


def test_the_kernel_of_our_own_transform_gets_only_a_real_signals_spectrum(monkeypatch):
    z, given, irfft = torch.randn(6, 5, dtype=torch.complex64), [], torch.fft.irfft
    monkeypatch.setattr(torch.fft, "irfft", lambda x, *rest: given.append(x) or irfft(x, *rest))
    signal = IRFFT(z.real, z.imag, [6, 8], [0, 1], True, BY_POINTS)
    torch.testing.assert_close(signal, torch.fft.irfft2(z))
    torch.testing.assert_close(given, [torch.fft.rfft(signal)])


@pytest.mark.gpu
def test_an_op_with_only_a_cuda_kernel_is_calibrated():
    @torch.library.custom_op("on_a_gpu::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)
    path = export(lambda x: normalize(double(x)), 1000 * torch.randn(2, 8, device="cuda"))
    assert verified(path, runner="gpu", precision="fp16").passed


def test_a_model_that_pins_memory_runs_anywhere():
    path = export(lambda x: x + torch.ones(4, pin_memory=True), torch.randn(4))
    assert verified(path, runner="auto").passed


def test_made_up_bags_may_include_the_last_offset():
    def bags(table, ids, offsets):
        return functional.embedding_bag(ids, table, offsets, mode="max", include_last_offset=True)

    inputs = torch.randn(5, 3), torch.tensor([4, 3, 0, 1]), torch.tensor([0, 1, 4])
    assert verified(export(bags, *inputs), inputs=["@random"]).passed
    spec = sole_source(bags, *inputs)
    test, engine = known_answers(spec), emulated_engine(spec)
    assert test.probes and not test.fault(engine)


def test_known_answers_rest_on_no_order_of_writes():
    pooled = functional.max_pool2d(torch.randn(1, 2, 4, 4), 2, return_indices=True)
    spec = sole_source(lambda x, places: functional.max_unpool2d(x, places, 2), *pooled)
    test = known_answers(spec)
    assert test.probes and not test.fault(emulated_engine(spec))


@pytest.mark.gpu
@pytest.mark.parametrize("excluded", [(), ("_int_mm",)])
def test_a_product_of_bytes_in_sizes_that_the_gpu_refuses(excluded):
    first, second = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((3, 5), (5, 7)))
    path = export(lambda x, y: torch._int_mm(x, y) + 1, first, second)
    assert verified(path, runner="gpu", exclude_ops=excluded).passed


@pytest.mark.gpu
def test_a_product_in_fp8_in_sizes_that_the_gpu_refuses():
    weight, scale = torch.randn(7, 5).to(torch.float8_e4m3fn), torch.tensor(0.5)

    def product(x):
        levels = x.clamp(-448, 448).to(weight.dtype)
        return torch._scaled_mm(levels, weight.t(), scale, scale, out_dtype=torch.float32)

    assert verified(export(product, torch.randn(3, 5)), runner="gpu").passed
