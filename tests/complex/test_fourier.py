"""Fourier transforms in an engine: every form, dynamic lengths, precision, and the bound."""

import math
from dataclasses import replace

import pytest
import torch
from torch import fft
from torch.export import Dim

from compiler.runtime.emulator import linear, registry
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.complex.test_complex_ops import on_pairs
from tests.convert.elementwise_support import check_table
from tests.convert.test_checks import assert_fails_as_eager, emulated
from tests.lowering.lowering_support import lowered, lowered_core
from tests.support import assert_matches, compiled, export

NORMS = (None, "ortho", "forward")
FIXED = {
    "fft": lambda z, w: [fft.fft(z, n, 1, norm) for n, norm in zip((None, 3, 8), NORMS)],
    "ifft": lambda z, w: [fft.ifft(z.real, n, 0, norm) for n, norm in zip((None, 1, 5), NORMS)],
    "rfft": lambda z, w: [fft.rfft(z.real, n, -1, norm) for n, norm in zip((None, 5, 9), NORMS)],
    "irfft": lambda z, w: [fft.irfft(z, n, -1, norm) for n, norm in zip((None, 5, 16), NORMS)],
    "hermitian": lambda z, w: (fft.hfft(z), fft.ihfft(z.real), fft.hfft2(z), fft.ihfftn(z.imag)),
    "planes": lambda z, w: (fft.fft2(z), fft.rfft2(z.real, (4, -1)), fft.irfft2(z, (5, 7))),
    "volumes": lambda z, w: (fft.ifftn(z), fft.rfftn(z.real, dim=(2, 0)), fft.irfftn(z.real, (3,))),
    "shifts": lambda z, w: (fft.fftshift(z), fft.ifftshift(z, 1), fft.fftshift(z.real, (1, 2))),
    "phase": lambda z, w: fft.rfft(z.real).angle(),
    "integers": lambda z, w: fft.fft((z.real * 3).long()),
}
DYNAMIC = {
    "fft2": lambda z, w: fft.ifftshift(fft.fftshift(fft.fft2(z, norm="ortho")) * 2, 1),
    "phase": lambda z, w: fft.rfft(z.real, dim=1).angle(),
    "round trip": lambda z, w: fft.irfft(fft.rfft(z.real, dim=1), z.shape[1], 1),
    "cut": lambda z, w: (fft.fft(z, 6, 1), fft.irfft(z, dim=1)),
    "convolution": lambda z, w: fft.irfft(
        fft.rfft(z.real, 2 * z.shape[1], 1) * fft.rfft(w.real, 2 * z.shape[1], 1), dim=1
    ),
}


def volumes(length):
    return torch.randn(2, length, 6, 2), torch.randn(2, length, 6, 2)


def test_every_transform():
    check_table(on_pairs(FIXED), *volumes(5), atol=2e-5)


@pytest.mark.slow
def test_transforms_of_dynamic_length():
    dynamic, others = [{1: Dim.DYNAMIC(max=64)}] * 2, [volumes(8), volumes(13)]
    check_table(on_pairs(DYNAMIC), *volumes(9), dynamic=dynamic, also=others, atol=2e-5)


def spectra(x, points=16, hop=4, length=None, **options):
    window = torch.hamming_window(length or points)
    return torch.stft(x, points, hop, length, window, return_complex=True, **options)


def resynthesised(x, points=16, hop=4, width=None, length=None, **options):
    changed = spectra(x, points, hop, width, **options) * (1 + 0.5j)
    window = torch.hamming_window(width or points)
    return torch.istft(changed, points, hop, width, window, length=length, **options)


LENGTHS = (20,) if torch.__version__ < "2.13" else (20, 90)
"""torch 2.11 cannot export an ``istft`` that pads."""
SHORT_TIME = {
    "centred": lambda x: torch.view_as_real(spectra(x)),
    "options": lambda x: spectra(x[0], 15, 7, 10, center=False, normalized=True).imag,
    "complex": lambda x: spectra(torch.complex(x, x.flip(0)), pad_mode="constant").real,
    "as pairs": lambda x: torch.stft(x, 8, window=torch.ones(8), return_complex=False),
    "inverse": resynthesised,
    "uneven": lambda x: resynthesised(x[0], 14, 4, 11, normalized=True, onesided=False),
    "lengths": lambda x: [resynthesised(x, length=n, center=False) for n in LENGTHS],
}


@pytest.mark.filterwarnings("ignore:stft with return_complex", "ignore:The length of signal")
def test_short_time_transforms():
    check_table(SHORT_TIME, torch.randn(2, 50), atol=2e-5)


@pytest.mark.slow
def test_short_time_transforms_of_any_length():
    table = {name: SHORT_TIME[name] for name in ("centred", "inverse")}
    dynamic, others = [{1: Dim.DYNAMIC(max=400)}], [(torch.randn(2, n),) for n in (37, 128)]
    check_table(table, torch.randn(2, 50), dynamic=dynamic, also=others, atol=2e-5)


@pytest.mark.filterwarnings("ignore:stft with return_complex", "ignore:The length of signal")
def test_our_ops_compute_the_same_in_pytorch():
    def every(x, y):
        short = [function(x[..., 0].flatten(1)) for function in SHORT_TIME.values()]
        return [function(x, y) for function in on_pairs(FIXED).values()], short

    assert {"fft", "irfft", "stft", "istft"} <= set(lowered(every, *volumes(5)).ops)


@pytest.mark.slow
def test_transforms_that_were_decomposed_before_saving():
    def function(x):
        return fft.irfft2(fft.ifft(fft.rfft(x, 7), dim=0, norm="ortho")), spectra(x, 4, 2).abs()

    ops = lowered_core(function, torch.randn(3, 8)).ops
    assert "irfft" in ops and "complex" not in ops


def test_windows_that_leave_a_gap_fail_as_in_pytorch():
    def function(x, window):
        return torch.istft(torch.view_as_complex(x), 8, 8, window=window)

    x = torch.randn(5, 4, 2)
    assert_fails_as_eager(function, [(x, torch.ones(8)), (x, torch.hann_window(8))])


def as_tf32(x):
    return (x.contiguous().view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)


@pytest.mark.parametrize("dynamic", [None, [{0: Dim.DYNAMIC(max=512)}]])
def test_a_quiet_tone_survives_tf32_and_fp16(dynamic, monkeypatch):
    """It is 80 dB below the loud one. Rounding the signal to 11 bits changes it by a tenth."""

    def in_tf32(step):
        return linear.matrix_multiply(replace(step, inputs=list(map(as_tf32, step.inputs))))

    def function(x):
        return fft.rfft(x * 0.7).abs()[40]

    turns = torch.arange(256) * (2 * torch.pi / 256)
    x = (turns * 7).sin() + 1e-4 * (turns * 40).cos()
    assert function(as_tf32(x)) != pytest.approx(function(x), rel=0.02)
    monkeypatch.setitem(registry._FUNCTIONS, "MATRIX_MULTIPLY", in_tf32)
    _, module = emulated(function, x, dynamic=dynamic, precision="fp16")
    assert module(x) == pytest.approx(function(x), rel=0.003)


def test_a_long_transform_runs_as_an_fft_in_pytorch():
    def function(x):
        return fft.rfft(x.tanh()).abs().sqrt()

    x = torch.randn(2, 8192)
    path, settings = export(function, x), Settings(min_block_size=1, precision="fp16")
    partition, module = compiled(path, settings)
    [reason] = {partition.reasons[name] for name in partition.blockers}
    assert reason.code == "declined" and "TensorRT has no FFT" in reason.message
    assert "--max-extra-work" in reason.remedy
    assert_matches(module, partition, function, x)
    unbounded = settings.replace(max_extra_work=math.inf)
    assert not LoadedModel(path, unbounded).partition(unbounded).reasons
