"""Nearest, linear and cubic resizing: by TensorRT's layer where it samples as torch does."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import torch

from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import (
    along,
    arange,
    are_fixed,
    gather,
    larger,
    reduce,
    size,
    sizes,
    vector,
)
from compiler.convert.spatial import take
from compiler.convert.tensor import Size, Tensor
from compiler.program.fakes import size_of
from compiler.program.ops import Op

CUBIC_COEFFICIENT = -0.75
LONGEST_CHECKED = 1 << 16
SAFE_REPEATS = 32
"""Up to here, torch's fp32 arithmetic repeats each element equally often."""
REMAINDER_OR_DIFFERENCE = re.compile(r"Mod|%|-\s*(\d+\*)?[^\d\s*]")
"""Matches a size such as ``s0 + Mod(s0, 4)`` or ``2*s0 - 4*(s0//4)``, but not ``s0 - 1``."""


class Stretch(NamedTuple):
    """What happens to one axis. torch samples by ``scale`` if there is one, not by the lengths."""

    axis: int
    length: Size
    target: Size
    scale: float | None

    @property
    def is_fixed(self) -> bool:
        return are_fixed((self.length, self.target))

    @property
    def follows_lengths(self) -> bool:
        if self.scale is None:
            return True
        if isinstance(self.length, int):
            return self.target == self.length * self.scale
        return float(self.scale).is_integer()

    @property
    def repeats(self) -> bool:
        """Whether nearest sampling just repeats each element."""
        times = self.target / self.length if self.is_fixed else self.scale
        return self.follows_lengths and times in range(1, SAFE_REPEATS + 1)

    def ratio(self, net: Network) -> Tensor:
        """The step through the input, rounded to fp32 as torch rounds it."""
        if self.scale is not None:
            return net.tensor(1 / self.scale, torch.float32)
        # A GPU's division can be one bit off, and that bit decides which element is nearest.
        return net.tensor(self.length * (1 << 40) // self.target, torch.float32) * 2.0**-40

    def centers(self, net: Network) -> Tensor:
        return (arange(net, self.target).to(torch.float32) + 0.5) * self.ratio(net)

    def sources(self, net: Network, align_corners: bool) -> Tensor:
        """Where in the input each element is interpolated."""
        if not align_corners:
            return self.centers(net) - 0.5
        gaps = self._replace(length=self.length - 1, target=larger(self.target - 1, 1), scale=None)
        return arange(net, self.target).to(torch.float32) * gaps.ratio(net)


def nearest(
    exact: bool, net: Network, x: Tensor, wanted: Sequence[Size] | None, *scales: Any
) -> Tensor:
    stretches = _stretches(x, wanted, scales)
    x = x if x.dtype.is_floating_point else x.to(torch.float32)
    if all(stretch.repeats for stretch in stretches) and _suits_the_layer(net):
        # Unlike torch's corners, the centres of the elements are never halfway between two.
        rounding = net.trt.ResizeRoundMode.HALF_UP
        return _layer(x, stretches, "NEAREST", "HALF_PIXEL", nearest_rounding=rounding)
    for stretch in stretches:
        _require_one_answer(stretch)
        corners = arange(net, stretch.target).to(torch.float32) * stretch.ratio(net)
        positions = net.unary("FLOOR", stretch.centers(net) if exact else corners)
        x = take(x, stretch.axis, positions, stretch.length)
    return x


def interpolate(
    mode: str,
    net: Network,
    x: Tensor,
    wanted: Sequence[Size] | None,
    align_corners: bool,
    *scales: Any,
) -> Tensor:
    _require_floats(x)
    stretches = _stretches(x, wanted, scales)
    if align_corners and _suits_the_layer(net):
        first = net.trt.ResizeSelector.UPPER
        return _layer(x, stretches, mode, "ALIGN_CORNERS", selector_for_single_pixel=first)
    if all(stretch.follows_lengths for stretch in stretches) and _suits_the_layer(net):
        return _layer(x, stretches, mode, "HALF_PIXEL")
    for stretch in stretches:
        x = _mix(x.to(torch.float32), stretch, mode, align_corners)
    return x


def antialiased(
    op: Op, net: Network, x: Tensor, wanted: Sequence[Size] | None, aligned: bool, *scales: Any
) -> Tensor:
    """The filter of each axis is what torch makes of an identity matrix."""
    _require_floats(x)
    for stretch in _stretches(x, wanted, scales):
        if not stretch.is_fixed:
            raise Decline("antialiasing needs a fixed height and width", shape=True)
        if stretch.target != stretch.length:
            identity = torch.eye(x.shape[stretch.axis], dtype=torch.float32)[None, :, None]
            matrix = op(identity, [1, stretch.target], aligned, None, stretch.scale)[0, :, 0].T
            x = _filtered(x.to(torch.float32), stretch.axis, matrix)
    return x


def _filtered(x: Tensor, axis: int, matrix: torch.Tensor) -> Tensor:
    """The product with a sparse matrix. Each row's few weights are gathered, to avoid TF32."""
    positions = matrix.abs().topk(int(matrix.count_nonzero(1).max())).indices
    values = gather(x, axis, x.network.constant(positions))
    weights = along(x.network.constant(matrix.gather(1, positions)), axis, values.rank)
    return reduce(values * weights, "SUM", [axis + 1])


def _require_floats(x: Tensor) -> None:
    if not x.dtype.is_floating_point:
        raise Decline(f"TensorRT does not interpolate {x.dtype}", "Cast to float32 first.")


def _stretches(x: Tensor, wanted: Sequence[Size] | None, scales: Sequence[Any]) -> list[Stretch]:
    """One overload takes a list of scales, and the other an argument for each."""
    if isinstance(scales[0], list | tuple):
        scales = scales[0]
    scales = list(scales) * ((x.rank - 2) // len(scales))
    if any(isinstance(scale, Tensor) for scale in scales):
        raise Decline("its scale is not fixed", "Give the size instead.", shape=True)
    lengths = [size(x, axis) for axis in range(2, x.rank)]
    targets = wanted or map(_scaled_length, lengths, scales)
    return list(map(Stretch, range(2, x.rank), lengths, targets, (s or None for s in scales)))


def _scaled_length(length: Size, scale: float) -> Size:
    if isinstance(length, int):
        return int(length * scale)
    fraction, lengths = Fraction(scale).limit_denominator(1 << 20), torch.arange(LONGEST_CHECKED)
    exact = lengths * fraction.numerator // fraction.denominator
    if not exact.equal((lengths.double() * scale).long()):
        message = f"a dynamic size times {scale} needs float64 to round as in torch"
        raise Decline(message, "Give the size instead of the scale.", shape=True)
    return length * fraction.numerator // fraction.denominator


def _require_one_answer(stretch: Stretch) -> None:
    """Some of torch's kernels ignore the scale when the length stays or doubles."""
    if not stretch.is_fixed or stretch.follows_lengths or stretch.length == 1:
        return
    if stretch.target in (stretch.length, 2 * stretch.length):
        message = f"torch's own kernels disagree on a scale of {stretch.scale} at this size"
        raise Decline(message, "Give the size instead of the scale.")


def _suits_the_layer(net: Network) -> bool:
    """The builder can take a size for negative if it holds a remainder or subtracts a size."""
    return not any(REMAINDER_OR_DIFFERENCE.search(str(size_of(n))) for n in net.result.shape)


def _layer(
    x: Tensor, stretches: Sequence[Stretch], mode: str, coordinates: str, **attributes: Any
) -> Tensor:
    net, shape = x.network, [*sizes(x)[:2], *(stretch.target for stretch in stretches)]
    extent: Any = {"shape": shape} if are_fixed(shape) else {"inputs": {1: vector(net, shape)}}
    return net.add(
        "resize",
        x,
        resize_mode=getattr(net.trt.InterpolationMode, mode),
        coordinate_transformation=getattr(net.trt.ResizeCoordinateTransformation, coordinates),
        cubic_coeff=CUBIC_COEFFICIENT,
        **extent,
        **attributes,
    )


def _mix(x: Tensor, stretch: Stretch, mode: str, align_corners: bool) -> Tensor:
    net = x.network
    source = stretch.sources(net, align_corners)
    if mode == "LINEAR":  # torch copies an axis whose length stays, whatever the scale
        stays = net.tensor(stretch.length, torch.int64).equals(stretch.target)
        source = net.where(stays, arange(net, stretch.target), source)
    below = net.unary("FLOOR", source)
    terms = [
        take(x, stretch.axis, below + offset, stretch.length) * along(weight, stretch.axis, x.rank)
        for offset, weight in _weights(source - below, mode).items()
    ]
    return sum(terms[1:], terms[0])


def _weights(fraction: Tensor, mode: str) -> dict[int, Tensor]:
    """By offset from the element below. The cubic ones are Keys' kernel."""
    if mode == "LINEAR":
        return {0: 1 - fraction, 1: fraction}
    a = CUBIC_COEFFICIENT
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [(((d - 5) * d + 8) * d - 4) * a for d in (fraction + 1, 2 - fraction)]
    return {-1: far[0], 0: near[0], 1: near[1], 2: far[1]}


for _count in (1, 2, 3):
    converter(f"aten.upsample_nearest{_count}d")(partial(nearest, False))
    converter(f"aten._upsample_nearest_exact{_count}d")(partial(nearest, True))
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    converter(f"aten.upsample_{_name}")(partial(interpolate, "LINEAR"))
converter("aten.upsample_bicubic2d")(partial(interpolate, "CUBIC"))
for _packet in (torch.ops.aten._upsample_bilinear2d_aa, torch.ops.aten._upsample_bicubic2d_aa):
    converter(_packet)(partial(antialiased, _packet.default))
