"""RoIAlign and deformable convolution, against their definitions, and torchvision if it is there.

The stand-ins have torchvision's schemas in a namespace of their own, and share its converters.
"""

import math
from itertools import product

import pytest
import torch
from torch.export import Dim

from compiler.base.errors import CheckFailed
from compiler.convert import registry
from compiler.device.gpus import allows_tf32
from tests.convert.elementwise_support import check_table
from tests.convert.test_checks import emulated
from tools.tolerances import ALLOWANCES


def between_pixels(image, y, x):
    """A bilinear sample of every channel, with zeros around the image."""
    total = torch.zeros(len(image))
    for row, column in product(*([math.floor(n), math.floor(n) + 1] for n in (y, x))):
        if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
            total += image[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def samples_of(start, end, bins, index, ratio, aligned, pixels):
    width = (end - start if aligned else max(end - start, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(width)
    places = [start + (index + (n + 0.5) / count) * width for n in range(count)]
    return [min(max(p, 0), pixels - 1) for p in places if -1 <= p <= pixels], max(count, 1)


def roi_align(x, boxes, scale, height, width, ratio, aligned):
    result = torch.zeros(len(boxes), x.shape[1], height, width)
    for box, row, column in product(range(len(boxes)), range(height), range(width)):
        left, top, right, bottom = (boxes[box, 1:] * scale - 0.5 * aligned).tolist()
        ys, down = samples_of(top, bottom, height, row, ratio, aligned, x.shape[2])
        xs, across = samples_of(left, right, width, column, ratio, aligned, x.shape[3])
        for place in product(ys, xs):
            sample = between_pixels(x[int(boxes[box, 0])], *place)
            result[box, :, row, column] += sample / (down * across)
    return result


def deform_conv2d(x, weight, offsets, mask, bias, *settings):
    stride, padding, dilation = settings[0:2], settings[2:4], settings[4:6]
    (groups, parts, use_mask), (*_, height, width) = settings[6:], weight.shape
    patches = torch.zeros(len(x), parts, x.shape[1] // parts, height * width, *offsets.shape[2:])
    for n, part, tap, *place in product(*map(range, patches[:, :, 0].shape)):
        channel = part * height * width + tap
        shifts = offsets[n, 2 * channel : 2 * channel + 2, *place].tolist()
        steps = zip(place, stride, padding, divmod(tap, width), dilation, shifts)
        where = [p * s - pad + t * d + shift for p, s, pad, t, d, shift in steps]
        sample = between_pixels(x[n].chunk(parts)[part], *where)
        patches[n, part, :, tap, *place] = sample * (mask[n, channel, *place] if use_mask else 1)
    kernel = weight.flatten(1)[:, :, None, None]
    return torch.conv2d(patches.flatten(1, 3), kernel, bias, groups=groups)


SCHEMAS = {
    roi_align: (
        "(Tensor x, Tensor boxes, float scale, SymInt height, SymInt width, int ratio, "
        "bool aligned) -> Tensor",
        lambda x, boxes, _, *size: x.new_empty(boxes.shape[0], x.shape[1], *size[:2]),
    ),
    deform_conv2d: (
        "(Tensor x, Tensor weight, Tensor offsets, Tensor mask, Tensor bias, int a, int b, int c, "
        "int d, int e, int f, int groups, int parts, bool use_mask) -> Tensor",
        lambda x, w, offsets, *_: x.new_empty(x.shape[0], w.shape[0], *offsets.shape[2:]),
    ),
}


@pytest.fixture(scope="module", params=["stand_in", "torchvision"])
def vision(request):
    if request.param == "torchvision":
        pytest.importorskip("torchvision")
        yield torch.ops.torchvision
        return
    library = torch.library.Library("stand_in", "DEF")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))
        for function, (schema, fake) in SCHEMAS.items():
            name = function.__name__
            library.define(name + schema)
            library.impl(name, function, "CPU")
            library.impl(name, fake, "Meta")
            registry.converter(f"stand_in.{name}")(
                registry.converter_for(f"torchvision.{name}.default")
            )
        yield torch.ops.stand_in
    library._destroy()


IN_TF32 = torch.cuda.is_available() and allows_tf32()
TF32_ERROR = ALLOWANCES["tf32"].of_tensor if IN_TF32 else 0
"""These ops become matrix products, of values of about 1."""
BOXES = torch.tensor(
    [
        [0, 1.3, 2.1, 9.7, 12.2],
        [1, -7.1, -4.9, 30.3, 41.7],  # beyond every edge
        [1, 5.2, 5.1, 5.4, 5.7],  # within one pixel
        [0, 9.1, 8.3, 3.2, 2.4],  # inside out
        [0, 50.0, 50.0, 60.0, 60.0],
    ]
)


@pytest.mark.parametrize(
    "cases",
    [[(2, False), (0, True)], pytest.param([(1, True), (-1, False)], marks=pytest.mark.slow)],
)
def test_roi_align(vision, cases):
    def pooling(ratio, aligned):
        return lambda x, boxes: vision.roi_align(x, boxes, 0.5, 2, 3, ratio, aligned)

    table = {str(case): pooling(*case) for case in cases}
    dynamic = [dict.fromkeys([0, 2, 3], Dim.DYNAMIC), {0: Dim.DYNAMIC}]
    other = torch.randn(3, 2, 13, 4), BOXES[:2]
    inputs = torch.randn(2, 2, 7, 6), BOXES
    check_table(table, *inputs, dynamic=dynamic, also=[other], atol=1e-5 + TF32_ERROR)


def test_a_box_reads_only_its_own_pixels_of_an_image_that_exists(vision):
    x, boxes = torch.randn(2, 1, 9, 9), torch.tensor([[0, 1.0, 1, 4, 4], [0, 6, 6, 8, 8]])
    x[0, 0, 7, 7] = x[1] = math.nan
    _, module = emulated(lambda x, boxes: vision.roi_align(x, boxes, 1.0, 1, 1, 0, True), x, boxes)
    assert module(x, boxes).isnan().flatten().tolist() == [False, True]
    with pytest.raises(CheckFailed, match="names no image"):
        module(x, boxes + 2)


def test_deformable_convolution(vision):
    def convolution(use_mask):
        settings = (2, 1, 1, 0, 1, 2, 2, 2, use_mask)
        return lambda *tensors: vision.deform_conv2d(*tensors, *settings)

    def sample(batch):
        x, weight, bias = torch.randn(batch, 4, 4, 5), torch.randn(6, 2, 3, 2), torch.randn(6)
        return x, weight, torch.randn(batch, 24, 2, 3) * 2, torch.rand(batch, 12, 2, 3), bias

    batch = {0: Dim("batch", max=4)}
    table = {"modulated": convolution(True), "plain": convolution(False)}
    dynamic = [batch, {}, batch, batch, {}]
    check_table(table, *sample(2), dynamic=dynamic, also=[sample(1)], atol=2e-5 + TF32_ERROR)
