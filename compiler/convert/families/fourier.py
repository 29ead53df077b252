"""Fourier transforms, as matrix products. Lowering has split their complex tensors into parts."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from compiler.convert import dft, shaping
from compiler.convert.dft import Signal
from compiler.convert.extra_work import LIBRARY_SPLIT, Cost
from compiler.convert.families.padding import constant_pad
from compiler.convert.families.strided import unfold
from compiler.convert.network import Network
from compiler.convert.numerics import sqrt
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import move_axis, narrow, reshape, size, sizes
from compiler.convert.tensor import Size, Tensor
from compiler.program import fourier_ops
from compiler.program.fourier_ops import BY_POINTS, BY_ROOT, UNSCALED
from compiler.program.program import fake_of

DETOUR = "TensorRT has no FFT, so the transform would be a product with a matrix of all its waves"
SMALLEST_OVERLAP = 1e-11
"""Below this sum of squared windows, ``torch.istft`` refuses to divide by it."""


@converter(fourier_ops.FFT)
def fft(
    net: Network,
    real: Tensor,
    imag: Tensor | None,
    lengths: Sequence[Size],
    dims: Sequence[int],
    inverse: bool,
    scaling: int,
    onesided: bool,
) -> list[Tensor]:
    _spend(net, _input_shape(net), net.result[0].shape, dims[::-1], imag is not None)
    signal = _in_fp32(real, imag)
    for dim, points in reversed(list(zip(dims, lengths))):
        bins = points // 2 + 1 if onesided and dim == dims[-1] else points
        signal = _along(signal, dim, points, bins, inverse)
    return [_scaled(part, lengths, scaling) for part in signal.parts]


@converter(fourier_ops.IRFFT)
def irfft(
    net: Network,
    real: Tensor,
    imag: Tensor | None,
    lengths: Sequence[Size],
    dims: Sequence[int],
    inverse: bool,
    scaling: int,
) -> Tensor:
    _spend(net, _input_shape(net), net.result.shape, dims, imag is not None)
    signal = _in_fp32(real, imag)
    for dim, points in zip(dims[:-1], lengths):
        signal = _along(signal, dim, points, points, inverse)
    lines = dft.to_real(_moved(signal, dims[-1], -1), lengths[-1], inverse)
    return _scaled(move_axis(lines, -1, dims[-1]), lengths, scaling)


@converter(fourier_ops.STFT)
def stft(
    net: Network,
    real: Tensor,
    imag: Tensor | None,
    window: Tensor,
    hop: int,
    normalized: bool,
    onesided: bool,
) -> list[Tensor]:
    points, spectra = _points(window), net.result[0].shape
    _spend(net, [*spectra[:-2], points, spectra[-1]], spectra, [-2], imag is not None)
    frames = [unfold(net, part, -1, points, hop) for part in _in_fp32(real, imag).parts]
    signal = _in_fp32(*(part * window.to(torch.float32) for part in frames))
    parts = dft.to_spectrum(signal, points, points // 2 + 1 if onesided else points, False)
    scaling = BY_ROOT if normalized else UNSCALED
    return [_scaled(move_axis(part, -1, -2), [points], scaling) for part in parts]


@converter(fourier_ops.ISTFT)
def istft(
    net: Network,
    real: Tensor,
    imag: Tensor,
    window: Tensor,
    hop: int,
    center: bool,
    normalized: bool,
    length: Size | None,
) -> Tensor:
    points, spectra, window = _points(window), _input_shape(net), window.to(torch.float32)
    _spend(net, spectra, [*spectra[:-2], points, spectra[-1]], [-2], True)
    frames = dft.to_real(_moved(_in_fp32(real, imag), -2, -1), points, True)
    frames = _scaled(frames, [points], BY_ROOT if normalized else BY_POINTS) * window
    count, start = size(real, -1), points // 2 if center else 0
    squares = shaping.expand(window * window, [count, points])
    left = (count - 1) * hop + points - start
    kept = left - start if length is None else shaping.smaller(length, left)
    total, overlap = (
        narrow(_overlapped(x, points, hop), -1, start, kept) for x in (frames, squares)
    )
    net.require(overlap >= SMALLEST_OVERLAP, "the windows of istft leave a sample uncovered")
    signal = total / overlap
    return signal if length is None else constant_pad(net, signal, [0, length - kept])


def _overlapped(frames: Tensor, points: int, hop: int) -> Tensor:
    """The sum of the frames, each ``hop`` later than the one before. Zeros may follow it.

    Row ``j`` gathers each frame's ``j``-th hop. Reading the padded rows back one hop shorter shifts
    each a hop further than the last, so that they only need adding.
    """
    net, (*batch, count, _) = frames.network, sizes(frames)
    hops = math.ceil(points / hop)
    pieces = reshape(
        constant_pad(net, frames, [0, hops * hop - points]), [*batch, count, hops, hop]
    )
    rows = constant_pad(net, move_axis(pieces, -2, -3), [0, 0, 0, hops])
    width = (count + (hops - 1)) * hop
    shifted = narrow(shaping.flatten(rows, -3), -1, 0, width * hops)
    return shaping.reduce(reshape(shifted, [*batch, hops, width]), "SUM", [-2])


def _along(signal: Signal, dim: int, points: Size, bins: Size, inverse: bool) -> Signal:
    return _moved(Signal(*dft.to_spectrum(_moved(signal, dim, -1), points, bins, inverse)), -1, dim)


def _moved(signal: Signal, source: int, destination: int) -> Signal:
    return _in_fp32(*(move_axis(part, source, destination) for part in signal.parts))


def _in_fp32(real: Tensor, imag: Tensor | None = None) -> Signal:
    return Signal(real.to(torch.float32), None if imag is None else imag.to(torch.float32))


def _scaled(x: Tensor, lengths: Sequence[Size], scaling: int) -> Tensor:
    if scaling == UNSCALED:
        return x
    points = shaping.product(lengths)
    if isinstance(points, int):
        return x * (1 / (math.sqrt(points) if scaling == BY_ROOT else points))
    points = points.to(torch.float32)
    return x / (sqrt(points) if scaling == BY_ROOT else points)


def _points(window: Tensor) -> int:
    if window.is_dynamic:
        raise Decline("the length of its window is dynamic", shape=True)
    return window.shape[0]


def _input_shape(net: Network) -> list[Any]:
    return list(fake_of(net.node.args[0]).shape)


def _spend(
    net: Network, before: Sequence[Any], after: Sequence[Any], dims: Sequence[int], is_complex: bool
) -> None:
    """Decline unless it pays to turn one shape into the other, along ``dims`` in that order."""

    def cost(*both: int) -> Cost:
        shape, final, steps = list(both[: len(before)]), both[len(before) :], list[Cost]()
        for dim in dims:
            rows, shape[dim] = shape[dim], 1
            parts = 2 if is_complex or steps else 1
            steps.append(dft.cost(math.prod(shape), parts, rows, final[dim]))
            shape[dim] = final[dim]
        return Cost(*map(sum, zip(*steps)))

    net.budget.spend(net.budget.estimate(cost, *before, *after), LIBRARY_SPLIT, DETOUR)
