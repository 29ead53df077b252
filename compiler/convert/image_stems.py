"""The first convolution of a vision model, which has large windows and few channels.

TensorRT takes as long for a tap of 3 channels as for one of 32, so taps are moved into channels.
No pixel is multiplied by an added zero, so an inf or a NaN reaches no other results.
"""

import math
import operator
from typing import Any

import torch
from torch.nn import functional

from compiler.convert.families.matrix import affine
from compiler.convert.shaping import gather, permute, reshape, size, window
from compiler.convert.tensor import Tensor
from compiler.device.dtypes import DYNAMIC
from compiler.program.weights import Weight

MOST_CHANNELS = 4
FEWEST_COLUMNS = 5
CHANNEL_STEP = 8

LayerSettings = dict[str, Any]
"""Those of TensorRT's convolution layer."""


def is_stem(x: Tensor, weight: Tensor, settings: LayerSettings) -> bool:
    if weight.rank != 4 or type(weight.weight) is not Weight or DYNAMIC in x.shape[1:]:
        return False
    is_plain = settings["dilation_nd"] == (1, 1) and settings["num_groups"] == 1
    return is_plain and x.shape[1] <= MOST_CHANNELS and weight.shape[3] >= FEWEST_COLUMNS


def tiles_the_image(x: Tensor, weight: Tensor, settings: LayerSettings) -> bool:
    """As the patches of a vision transformer do."""
    kernel, is_padded = weight.shape[2:], any(settings["pre_padding"] + settings["post_padding"])
    leaves_a_rim = any(map(operator.mod, x.shape[2:], kernel))
    return settings["stride_nd"] == kernel and not (is_padded or leaves_a_rim)


def patch_products(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    batch, (width, channels, tall, wide) = size(x, 0), weight.shape
    rows, columns, taps = x.shape[2] // tall, x.shape[3] // wide, math.prod(weight.shape[1:])
    tiles = permute(reshape(x, [batch, channels, rows, tall, columns, wide]), [0, 2, 4, 1, 3, 5])
    patches = reshape(tiles, [batch, rows * columns, taps])
    tokens = affine(patches, reshape(weight, [width, taps]), bias)
    return reshape(permute(tokens, [0, 2, 1]), [batch, width, rows, columns])


def columns_as_channels(
    x: Tensor, weight: Tensor, settings: LayerSettings
) -> tuple[Tensor, Tensor, LayerSettings]:
    """The operands of an equal convolution, whose windows are one column wide."""
    net, batch, (_, channels, rows, columns) = x.network, size(x, 0), x.shape
    (top, left), (bottom, right) = settings["pre_padding"], settings["post_padding"]
    (down, across), wide, length = settings["stride_nd"], weight.shape[3], left + columns + right
    # TensorRT would pad the channels in a kernel of its own. Spare taps read a column of zeros.
    spare = -wide % (CHANNEL_STEP // math.gcd(channels, CHANNEL_STEP))
    starts = torch.arange(0, length - wide + 1, across, dtype=torch.int32)
    places = starts + torch.arange(wide, dtype=torch.int32)[:, None]
    places = functional.pad(places, (0, 0, 0, spare), value=length)

    fill = net.trt.SampleMode.FILL
    padded = window(x, [0, 0, 0, -left], [batch, channels, rows, length + 1], [1] * 4, mode=fill)
    taps = permute(gather(padded, 3, net.constant(places)), [0, 1, 3, 2, 4])
    x = reshape(taps, [batch, channels * len(places), rows, len(starts)])
    kernel = weight.map(lambda given: functional.pad(given, (0, spare)).mT.flatten(1, 2)[..., None])
    narrowed = {"stride_nd": (down, 1), "pre_padding": (top, 0), "post_padding": (bottom, 0)}
    return x, kernel, settings | narrowed
