"""Our own Fourier transforms, which take and give complex tensors as real and imaginary parts.

Outside an engine they run torch's FFT. ``scaling`` is as in ATen's own kernels: the result is
divided by 1, by the square root of the number of points, or by that number.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

UNSCALED, BY_ROOT, BY_POINTS = range(3)
FORWARD_NORMS = ("backward", "ortho", "forward")
"""The ``norm`` that gives each scaling. An inverse transform has them the other way round."""


def norms(inverse: bool) -> tuple[str, ...]:
    return FORWARD_NORMS[::-1] if inverse else FORWARD_NORMS


def _joined(real: Tensor, imag: Tensor | None) -> Tensor:
    return real if imag is None else torch.complex(real, imag)


def _parts(z: Tensor) -> tuple[Tensor, Tensor]:
    z = z.resolve_conj()
    return z.real.clone(), z.imag.clone()


def _fft(
    real: Tensor,
    imag: Tensor | None,
    lengths: Sequence[int],
    dims: Sequence[int],
    inverse: bool,
    scaling: int,
    onesided: bool,
) -> tuple[Tensor, Tensor]:
    if onesided:
        transform = torch.fft.ihfftn if inverse else torch.fft.rfftn
    else:
        transform = torch.fft.ifftn if inverse else torch.fft.fftn
    return _parts(transform(_joined(real, imag), lengths, dims, norms(inverse)[scaling]))


def _irfft(
    real: Tensor,
    imag: Tensor | None,
    lengths: Sequence[int],
    dims: Sequence[int],
    inverse: bool,
    scaling: int,
) -> Tensor:
    spectrum, norm = _joined(real, imag), norms(inverse)[scaling]
    if len(dims) > 1:
        first = torch.fft.ifftn if inverse else torch.fft.fftn
        spectrum = first(spectrum, lengths[:-1], dims[:-1], norm)
    last, points, axis = torch.fft.irfft if inverse else torch.fft.hfft, lengths[-1], dims[-1]
    signal: Tensor = last(_with_real_ends(spectrum, points, axis), points, axis, norm)
    return signal


def _with_real_ends(spectrum: Tensor, points: int, axis: int) -> Tensor:
    """The CPU ignores the imaginary parts that a real signal cannot have, but cuFFT need not."""
    if not spectrum.is_complex():
        return spectrum
    spectrum = spectrum.clone()
    has_middle = points % 2 == 0 and points // 2 < spectrum.size(axis)
    for end in (0, points // 2) if has_middle else (0,):
        spectrum.imag.select(axis, end).zero_()
    return spectrum


def _stft(
    real: Tensor, imag: Tensor | None, window: Tensor, hop: int, normalized: bool, onesided: bool
) -> tuple[Tensor, Tensor]:
    options = {"center": False, "normalized": normalized, "onesided": onesided}
    signal, points = _joined(real, imag), window.shape[0]
    return _parts(torch.stft(signal, points, hop, window=window, return_complex=True, **options))  # type: ignore[arg-type]


def _istft(
    real: Tensor,
    imag: Tensor,
    window: Tensor,
    hop: int,
    center: bool,
    normalized: bool,
    length: int | None,
) -> Tensor:
    points = window.shape[0]
    spectrum = _with_real_ends(torch.complex(real, imag), points, -2)
    return torch.istft(spectrum, points, hop, points, window, center, normalized, None, length)


_LIBRARY = torch.library.Library("trtviz", "FRAGMENT")
_TRANSFORM = "Tensor real, Tensor? imag, SymInt[] lengths, int[] dims, bool inverse, int scaling"
_FRAMES = "Tensor window, int hop"
for _schema, _function in {
    f"fft({_TRANSFORM}, bool onesided) -> (Tensor, Tensor)": _fft,
    f"irfft({_TRANSFORM}) -> Tensor": _irfft,
    f"stft(Tensor real, Tensor? imag, {_FRAMES}, bool normalized, bool onesided)"
    " -> (Tensor, Tensor)": _stft,
    f"istft(Tensor real, Tensor imag, {_FRAMES}, bool center, bool normalized, SymInt? length)"
    " -> Tensor": _istft,
}.items():
    _LIBRARY.define(_schema)
    _LIBRARY.impl(_schema.partition("(")[0], _function, "CompositeExplicitAutograd")

FFT = torch.ops.trtviz.fft.default
"""With ``onesided``, the input is real, and the last of ``dims`` keeps half of the spectrum."""
IRFFT = torch.ops.trtviz.irfft.default
"""From half of a spectrum to a real signal."""
STFT = torch.ops.trtviz.stft.default
"""Of a signal that is padded already. The window is as long as the transform."""
ISTFT = torch.ops.trtviz.istft.default
TRANSFORMS = (FFT, IRFFT, STFT, ISTFT)
