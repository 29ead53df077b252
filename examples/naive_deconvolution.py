"""A converter whose layer can fail to build, to try ``trtviz bisect`` on.

TensorRT-RTX accepts a deconvolution that is both strided and dilated, and then refuses to build it.
trtviz's own converter avoids that layer. This one replaces it, and does not.
"""

from collections.abc import Sequence

import torch

import trtviz


@trtviz.converter(torch.ops.aten.conv_transpose2d)
def convert_deconvolution(
    net: trtviz.Network,
    x: trtviz.Tensor,
    weight: trtviz.Tensor,
    bias: trtviz.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> trtviz.Tensor:
    if any(padding) or any(output_padding) or groups > 1:
        raise trtviz.Decline("this example takes no padding and no groups")
    _, channels, *kernel_size = weight.shape
    layer = net.weighted_layer(
        "deconvolution_nd",
        x,
        channels,
        kernel_size,
        weights={"kernel": weight, "bias": bias},
        stride_nd=stride,
        dilation_nd=dilation,
    )
    return net.output(layer)
