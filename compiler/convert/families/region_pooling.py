"""torchvision's RoIAlign. Its bilinear sampling is worked out for rows and columns apart."""

import math
from functools import partial
from typing import NamedTuple

import torch

from compiler.convert import shaping
from compiler.convert.extra_work import KERNEL_SPLIT, Cost, time_for
from compiler.convert.families.matrix import multiply
from compiler.convert.network import Network
from compiler.convert.numerics import floor, is_finite, maximum, minimum, where
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import along, arange, narrow, permute, reshape, size, sizes
from compiler.convert.tensor import Size, Tensor
from compiler.program.program import fake_of

NEARBY_SAMPLES = 8
"""More than can weigh on one pixel: they are over half a pixel apart, within a span of 2."""
TAPS_PER_MICROSECOND = 80_000
"""Pixels of one channel that are gathered and weighed."""


class Bins(NamedTuple):
    """The bins along one axis of the image. Tensors are [box, bin, 1], or broadcast to that."""

    starts: Tensor
    width: Tensor
    pixels: Size


@converter("torchvision.roi_align")
def roi_align(
    net: Network,
    x: Tensor,
    boxes: Tensor,
    scale: float,
    height: Size,
    width: Size,
    ratio: int,
    aligned: bool,
) -> Tensor:
    if not isinstance(height, int) or not isinstance(width, int):
        raise Decline("the size of its result is dynamic", shape=True)
    _spend(net, height, width, ratio)
    x, boxes = x.to(torch.float32), boxes.to(torch.float32)
    images = _column(boxes, 0).to(torch.int64)
    net.require((images > -1) & (images < size(x, 0)), "a box of roi_align names no image")
    rows = _bins(boxes, 2, scale, aligned, height, size(x, 2))
    columns = _bins(boxes, 1, scale, aligned, width, size(x, 3))
    if ratio > 0:
        return _gathered(x, images, rows, columns, ratio)
    return _weighed(x, images, rows, columns)


def _spend(net: Network, height: int, width: int, ratio: int) -> None:
    image, boxes = (fake_of(source).shape for source in net.node.args[:2])
    if ratio > 0:
        cost = partial(_cost_of_gathering, height * width * 4 * ratio**2)
        detour = "TensorRT has no RoIAlign, so it would gather the four pixels of each sample"
    else:
        cost = partial(_cost_of_weighing, height, width)
        detour = "with no sampling_ratio, it would weigh every pixel for each box"
    net.budget.spend(net.budget.estimate(cost, boxes[0], *image), KERNEL_SPLIT, detour)


def _column(boxes: Tensor, index: int) -> Tensor:
    return shaping.unsqueeze(narrow(boxes, 1, index, 1), 2)


def _bins(boxes: Tensor, first: int, scale: float, aligned: bool, count: int, pixels: Size) -> Bins:
    offset = 0.5 if aligned else 0.0
    start, end = (_column(boxes, index) * scale - offset for index in (first, first + 2))
    width = (end - start if aligned else maximum(end - start, 1.0)) / count
    steps = boxes.network.constant(torch.arange(count, dtype=torch.float32)[:, None])
    return Bins(start + steps * width, width, pixels)


def _clamped(places: Tensor, pixels: Size) -> tuple[Tensor, Tensor]:
    """Samples within a pixel of the image move onto its edge. Also gives which ones count."""
    length = places.network.tensor(pixels, torch.float32)
    counts = (places >= -1) & (places <= length)
    return where(counts, minimum(maximum(places, 0.0), length - 1), 0.0), counts


def _taps(bins: Bins, ratio: int) -> tuple[Tensor, Tensor]:
    """The two pixels of each sample, and their weights, as [box, bin, tap]."""
    net = bins.starts.network
    taps = torch.arange(2 * ratio)
    places = bins.starts + net.constant(taps // 2 + 0.5) * bins.width / ratio
    places, counts = _clamped(places, bins.pixels)
    low, is_high = floor(places), net.constant(taps % 2 == 1)
    weights = where(is_high, places - low, 1 - (places - low))
    pixels = net.binary("MIN", low.to(torch.int64) + is_high.to(torch.int64), bins.pixels - 1)
    return pixels, where(counts, weights / ratio, 0.0)


def _gathered(x: Tensor, images: Tensor, rows: Bins, columns: Bins, ratio: int) -> Tensor:
    (down, row_weights), (across, column_weights) = _taps(rows, ratio), _taps(columns, ratio)

    def as_columns(taps: Tensor) -> Tensor:
        return shaping.unsqueeze(shaping.unsqueeze(taps, 1), 1)

    places = along((images * rows.pixels + down) * columns.pixels, 0, 5) + as_columns(across)
    weights = along(row_weights, 0, 5) * as_columns(column_weights)
    pixels = shaping.gather(shaping.flatten(permute(x, [0, 2, 3, 1]), 0, 2), 0, places)
    pooled = shaping.reduce(pixels * shaping.unsqueeze(weights, -1), "SUM", [2, 4])
    return permute(pooled, [0, 3, 1, 2])


def _cost_of_gathering(taps: int, boxes: int, images: int, channels: int, *pixels: int) -> Cost:
    """The op reads the same pixels, far quicker. The images are copied with their channels last."""
    copied, gathered = 2 * images * channels * math.prod(pixels) * 4, boxes * channels * taps
    return Cost(time_for(copied) + gathered / TAPS_PER_MICROSECOND, copied, held=gathered * 4)


def _pixel_weights(bins: Bins) -> Tensor:
    """Each pixel's share in each bin, as [box, bin, pixel], with a sample for each pixel of width.

    How many samples a bin has depends on its box, but only a few can lie near any one pixel.
    """
    net = bins.starts.network
    samples = maximum(net.unary("CEIL", bins.width), 0.0)
    step = where(samples > 0, bins.width / samples, 1.0)
    pixels = arange(net, bins.pixels).to(torch.float32)
    first = maximum(floor((pixels - 1 - bins.starts) / step - 0.5) - 1, 0.0)
    first = where(samples > 1, first, 0.0)
    starts, step, samples, first = (along(t, 0, 4) for t in (bins.starts, step, samples, first))
    nearby = first + net.constant(torch.arange(NEARBY_SAMPLES, dtype=torch.float32))
    places, counts = _clamped(starts + (nearby + 0.5) * step, bins.pixels)
    shares = maximum(1 - abs(places - shaping.unsqueeze(pixels, 1)), 0.0) / samples
    return shaping.reduce(where(counts & (nearby < samples), shares, 0.0), "SUM", [3])


def _weighed(x: Tensor, images: Tensor, rows: Bins, columns: Bins) -> Tensor:
    net, (count, channels, height, width) = x.network, sizes(x)
    is_own = along(images, 0, 4).equals(along(arange(net, count), 2, 4))
    down = where(is_own, shaping.unsqueeze(_pixel_weights(rows), 2), 0.0)
    across, (boxes, bins, *_) = _pixel_weights(columns), sizes(down)

    def pooled(image: Tensor) -> Tensor:
        table = reshape(permute(image, [0, 2, 1, 3]), [count * height, channels * width])
        lines = multiply(reshape(down, [boxes * bins, count * height]), table)
        cells = multiply(reshape(lines, [boxes, bins * channels, width]), across, transposed=True)
        return permute(reshape(cells, [boxes, bins, channels, size(across, 1)]), [0, 2, 1, 3])

    # A weight of 0 would carry an inf or a NaN into the boxes that do not cover it.
    is_number = is_finite(x)
    is_spoilt = pooled((~is_number).to(torch.float32)) > 0
    return where(is_spoilt, math.nan, pooled(where(is_number, x, 0.0)))


def _cost_of_weighing(
    bins_down: int, bins_across: int, boxes: int, images: int, channels: int, down: int, across: int
) -> Cost:
    lines, pixels = boxes * bins_down * channels * across, images * channels * down * across
    moved, products = 2 * 2 * (lines + pixels) * 4, 2 * lines * (images * down + bins_across)
    return Cost(time_for(moved, products=products), moved, products)
