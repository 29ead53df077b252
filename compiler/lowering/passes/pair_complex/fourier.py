"""Rules that write torch's many Fourier transforms as the four of ``fourier_ops``."""

from typing import Any

from torch import fx, ops

from compiler.lowering.passes.pair_complex.parts import ABSENT, Pair, Real, as_real
from compiler.lowering.passes.pair_complex.rules import Call, Unpairable, is_complex, rule
from compiler.lowering.rewriting.building import tensor_fake
from compiler.program.fourier_ops import FFT, IRFFT, ISTFT, STFT, norms
from compiler.program.program import fake_of

aten = ops.aten
KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
PUBLIC = [f"fft_{kind}{axes}" for kind in KINDS for axes in ("", "2", "n")]
KERNELS = ["_fft_c2c", "_fft_r2c", "_fft_c2r"]
"""What the public ones are after ``run_decompositions``."""
TRANSFORMS = frozenset([*PUBLIC, *KERNELS, "stft", "istft"])


@rule(" ".join(PUBLIC))
def _public(call: Call) -> Any:
    kind = call.name.removeprefix("fft_").rstrip("2n")
    rank, inverse = call.result.dim(), kind.startswith("i")
    lengths = list(call["s"] or ()) if "s" in call.given else [call["n"]]
    dims = range(rank - (len(lengths) or rank), rank) if call["dim"] is None else call["dim"]
    dims = [dims] if isinstance(dims, int) else list(dims)
    scaling = norms(inverse).index(call["norm"] or "backward")
    last = lengths[-1] if lengths and lengths[-1] != -1 else None
    return _transform(call, dims, last, inverse, scaling, onesided=kind in ("rfft", "ihfft"))


@rule(" ".join(KERNELS))
def _kernel(call: Call) -> Any:
    inverse = not call.given.get("forward", call.name == "_fft_r2c")
    onesided = call.given.get("onesided", False)
    return _transform(call, call["dim"], None, inverse, call["normalization"], onesided)


def _transform(
    call: Call, dims: list[int], last: Any, inverse: bool, scaling: int, onesided: bool
) -> Any:
    """The result's shape gives each length but that of a halved axis, which is ``last``."""
    if not dims or not all(isinstance(dim, int) for dim in dims):
        raise Unpairable("it has no fixed axes to transform")
    dims = [dim % call.result.dim() for dim in dims]
    lengths = [call.result.shape[dim] for dim in dims]
    if onesided:
        lengths[-1] = fake_of(call["self"]).shape[dims[-1]] if last is None else last
    given = *_signal(call), lengths, dims, inverse, scaling
    if is_complex(call.node):
        return Pair(*call.add(FFT, *given, onesided, fake=(call.result, call.result)))
    return call.add(IRFFT, *given, fake=call.result)


@rule("stft")
def _stft(call: Call) -> Any:
    if call.given.get("center") or call.given.get("align_to_window"):
        raise Unpairable("it pads the signal by itself")
    window, (real, imag) = _window(call), _signal(call)
    onesided = imag is None if call["onesided"] is None else call["onesided"]
    shape = call.result.shape if is_complex(call.node) else call.result.shape[:-1]
    part = tensor_fake(call.program, call.dtype, shape)
    given = real, imag, window, _hop(call), call["normalized"], onesided
    spectra = Pair(*call.add(STFT, *given, fake=(part, part)))
    return spectra if is_complex(call.node) else spectra.stacked()


@rule("istft")
def _istft(call: Call) -> Any:
    if is_complex(call.node):
        raise Unpairable("it gives a complex signal")
    options = _window(call), _hop(call), call["center"], call["normalized"], call["length"]
    return call.add(ISTFT, *_signal(call), *options, fake=call.result)


def _signal(call: Call) -> tuple[Real, Real | None]:
    real, imag = call.operand(0)
    return real, None if imag is ABSENT else imag


def _hop(call: Call) -> int:
    return int(call["hop_length"] or call["n_fft"] // 4)


def _window(call: Call) -> Real:
    """Centred among zeros, to be as long as the transform."""
    if any(isinstance(call[name], fx.Node) for name in ("n_fft", "hop_length", "win_length")):
        raise Unpairable("its frames depend on a dynamic size")
    if is_complex(call["window"]):
        raise Unpairable("its window is complex")
    points, length = call["n_fft"], call["win_length"] or call["n_fft"]
    given = 1.0 if call["window"] is None else call.pair(call["window"]).real
    window, before = as_real(call.program, given, call.dtype, [length]), (points - length) // 2
    if length == points:
        return window
    return window.call(
        aten.constant_pad_nd.default, [before, points - length - before], shape=[points]
    )


@rule("fft_fftshift fft_ifftshift")
def _shift(call: Call) -> Pair:
    shape = call.result.shape
    dims = list(range(len(shape)) if call["dim"] is None else call["dim"])
    shifts = [(shape[dim] + (call.name == "fft_ifftshift")) // 2 for dim in dims]
    return Pair(*(part.call(aten.roll.default, shifts, dims) for part in call.operand(0)))
