"""torchvision's deformable convolution: sampling, then a product, as its own kernel does it."""

import torch

from compiler.convert import shaping
from compiler.convert.families.convolution import conv
from compiler.convert.families.grid_sample import grid_sampler
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import along, arange, narrow, reshape, sizes
from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC


@converter("torchvision.deform_conv2d")
def deform_conv2d(
    net: Network,
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_down: int,
    stride_across: int,
    padding_down: int,
    padding_across: int,
    dilation_down: int,
    dilation_across: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    if weight.is_dynamic or x.shape[1] == DYNAMIC:
        raise Decline("TensorRT needs a fixed kernel size and number of channels", shape=True)
    filters, depth, kernel_height, kernel_width = weight.shape
    (batch, channels, height, width), (_, _, rows, columns) = sizes(x), sizes(offsets)
    images, count = batch * offset_groups, kernel_height * kernel_width
    shifts = reshape(offsets.to(torch.float32), [images, count, 2, rows, columns])
    taps = torch.arange(count)
    tap_rows = taps // kernel_width * dilation_down - padding_down
    tap_columns = taps % kernel_width * dilation_across - padding_across
    down = _regular(net, tap_rows, rows, stride_down, 3)
    across = _regular(net, tap_columns, columns, stride_across, 4)
    grid_shape = [images, rows * count, columns, 1]
    coordinates = [
        reshape(_normalized(regular + narrow(shifts, 2, axis, 1), pixels), grid_shape)
        for regular, axis, pixels in ((across, 1, width), (down, 0, height))
    ]
    grouped = reshape(x, [images, channels // offset_groups, height, width])
    samples = grid_sampler(net, grouped, shaping.concatenate(coordinates, 3), align_corners=False)
    if use_mask:
        samples = samples * reshape(mask, [images, 1, rows * count, columns])
    patches = reshape(samples, [batch, channels * count, rows, columns])
    kernel = reshape(weight, [filters, depth * count, 1, 1])
    return conv(net, patches, kernel, bias, [1], [0], [1], groups)


def _regular(net: Network, taps: torch.Tensor, length: Size, stride: int, axis: int) -> Tensor:
    """Where a plain convolution would read along one axis, as [1, tap, 1, row, column]."""
    places = along(net.constant(taps), 1, 5) + along(arange(net, length) * stride, axis, 5)
    return places.to(torch.float32)


def _normalized(places: Tensor, pixels: Size) -> Tensor:
    return (places * 2 + 1) / places.network.tensor(pixels, torch.float32) - 1
