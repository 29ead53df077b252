"""Sampling an image at given coordinates, and the coordinates of an affine map."""

from collections.abc import Sequence

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import along, arange, narrow, reshape, size
from compiler.convert.tensor import Size, Tensor

aten = ops.aten
INTERPOLATIONS = ("LINEAR", "NEAREST", "CUBIC")
PADDINGS = ("FILL", "CLAMP", "REFLECT")


@converter(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d, aten.cudnn_grid_sampler)
def grid_sampler(
    net: Network,
    x: Tensor,
    grid: Tensor,
    interpolation: int = 0,
    padding: int = 0,
    align_corners: bool = True,
) -> Tensor:
    # fp16 cannot tell apart the positions inside one pixel of a large image.
    return net.add(
        "grid_sample",
        x.to(torch.float32),
        grid.to(torch.float32),
        interpolation_mode=getattr(net.trt.InterpolationMode, INTERPOLATIONS[interpolation]),
        sample_mode=getattr(net.trt.SampleMode, PADDINGS[padding]),
        align_corners=align_corners,
    )


@converter(aten.affine_grid_generator)
def affine_grid(net: Network, theta: Tensor, shape: Sequence[Size], align_corners: bool) -> Tensor:
    """As a sum: a matrix product would have TF32's error, which is a pixel in a thousand."""
    count = len(shape) - 2

    def column(index: int) -> Tensor:
        values = narrow(theta.to(torch.float32), 2, index, 1)
        return reshape(values, [size(theta, 0), *[1] * count, count])

    grid = column(count)
    for index, length in enumerate(reversed(shape[2:])):
        coordinates = along(_coordinates(net, length, align_corners), count - index, grid.rank)
        grid = grid + coordinates * column(index)
    return grid


def _coordinates(net: Network, length: Size, align_corners: bool) -> Tensor:
    """The centres of the elements, in an axis that runs from -1 to 1."""
    offsets = (arange(net, length) * 2 - (length - 1)).to(torch.float32)
    return offsets / net.binary("MAX", length - int(align_corners), 1)
