"""The discrete Fourier transform of the last axis, as a matrix product with fp32's precision.

A GPU rounds the operands of an fp32 product to TF32's 11 bits, which would bury the quiet bins of a
spectrum in noise. So each operand is split into 11 bits and the rest, and three products are added.
"""

import math
from typing import NamedTuple

import torch

from compiler.convert import shaping
from compiler.convert.extra_work import Cost, time_for
from compiler.convert.families.matrix import multiply
from compiler.convert.network import Network
from compiler.convert.numerics import is_finite, where
from compiler.convert.shaping import concatenate, narrow, size, smaller, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.program.weights import Weight

PRODUCTS = 3
DROPPED_BITS = 13
"""Of fp32's 24, those that TF32 lacks."""


class Signal(NamedTuple):
    real: Tensor
    imag: Tensor | None

    @property
    def parts(self) -> list[Tensor]:
        return [part for part in self if part is not None]


def cost(lines: int, parts: int, rows: int, columns: int) -> Cost:
    """Of transforming ``lines`` lines of ``rows`` elements into ``columns`` elements each."""
    matrix = PRODUCTS * rows * 2 * columns
    operands = parts * lines * PRODUCTS * rows
    weights, moved, products = 4 * parts * matrix, 4 * 2 * operands, parts * lines * matrix
    return Cost(time_for(moved, weights, products), weights + moved, products)


def to_spectrum(signal: Signal, points: Size, bins: Size, inverse: bool) -> tuple[Tensor, Tensor]:
    """The first ``bins`` of the unscaled transform. The signal is cut or padded to ``points``."""
    rows = smaller(size(signal.real, -1), points)
    matrix = _matrix(signal.real.network, _Waves(points, rows, bins, inverse))
    products = [_product(_first(part, rows), matrix) for part in signal.parts]
    cosines = [narrow(product, -1, 0, bins) for product in products]
    sines = [narrow(product, -1, bins, bins) for product in products]
    if signal.imag is None:
        return cosines[0], sines[0]
    return cosines[0] - sines[1], cosines[1] + sines[0]


def to_real(half: Signal, points: Size, inverse: bool) -> Tensor:
    """The unscaled transform of the symmetric spectrum of which ``half`` is the first half."""
    net, rows = half.real.network, smaller(size(half.real, -1), points // 2 + 1)
    bins = shaping.arange(net, rows)
    counts = where(bins.equals(0) | (bins * 2).equals(points), 1.0, 2.0)  # the rest have mirrors
    real, *imag = (_first(part, rows) * counts for part in half.parts)
    both = concatenate([real, -imag[0] if imag else real * 0.0], -1)
    return _product(both, _matrix(net, _Waves(points, rows, points, inverse, axis=0)))


def _first(x: Tensor, count: Size) -> Tensor:
    return x if isinstance(count, int) and count == x.shape[-1] else narrow(x, -1, 0, count)


class _Waves(NamedTuple):
    """A table of cosines and one of sines, joined along ``axis``."""

    points: Size
    rows: Size
    columns: Size
    inverse: bool
    axis: int = 1

    @property
    def full_turn(self) -> float:
        return 2 * math.pi if self.inverse else -2 * math.pi


def _product(x: Tensor, matrix: Tensor) -> Tensor:
    high = _high_bits(x)
    return multiply(concatenate([x - high, high, high], -1), matrix)


def _high_bits(x: Tensor) -> Tensor:
    """The factor is a power of two, so a fused multiply-add rounds the sum no differently."""
    spread = x * float(1 << DROPPED_BITS)
    return where(is_finite(spread), (x + spread) - spread, x)


def _matrix(net: Network, waves: _Waves) -> Tensor:
    """The waves' high bits, their low bits and their high bits, one above the other."""
    points, rows, columns = waves[:3]
    if isinstance(points, int) and isinstance(rows, int) and isinstance(columns, int):
        shape = [PRODUCTS * rows, columns]
        shape[waves.axis] *= 2
        read = Weight(torch.float32, tuple(shape), lambda: _stored(waves, points, rows, columns))
        return net.constant(read)
    table = _computed(net, waves)
    high = _high_bits(table)
    return concatenate([high, table - high, high], 0)


def _stored(waves: _Waves, points: int, rows: int, columns: int) -> torch.Tensor:
    steps = torch.arange(points)
    angles = steps.double() * (waves.full_turn / points)
    cosines = angles.cos().where((4 * steps % points != 0) | (2 * steps % points == 0), 0)
    sines = angles.sin().where(2 * steps % points != 0, 0)
    places = torch.arange(rows)[:, None] * torch.arange(columns) % points
    table = torch.cat([cosines.float()[places], sines.float()[places]], waves.axis)
    spread = table * (1 << DROPPED_BITS)
    high = (table + spread) - spread
    return torch.cat([high, table - high, high])


def _computed(net: Network, waves: _Waves) -> Tensor:
    """Whole turns are taken off in integers, since a large angle would lose digits."""
    points = net.tensor(waves.points, torch.int64)
    rows, columns = (shaping.arange(net, count) for count in (waves.rows, waves.columns))
    steps = unsqueeze(rows, 1) * columns % points
    nearest = where(steps * 2 > points, steps - points, steps)
    angles = nearest.to(torch.float32) / points.to(torch.float32) * waves.full_turn
    # The first and the middle bin of a real signal are exactly real, and ``angle`` depends on it.
    sines = where((steps * 2 % points).equals(0), 0.0, net.unary("SIN", angles))
    return concatenate([net.unary("COS", angles), sines], waves.axis)
