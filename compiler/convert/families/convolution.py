"""Convolutions, plain and transposed, in one to three dimensions."""

import math
import operator
from typing import Any

import torch
from torch import ops
from torch.nn import functional

from compiler.convert import image_stems as stems
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import along, arange, gather, reshape, size, window
from compiler.convert.spatial import Images, Ints, per_axis
from compiler.convert.tensor import Tensor
from compiler.device.dtypes import DYNAMIC

aten = ops.aten


@converter(aten.conv1d, aten.conv2d, aten.conv3d, aten._convolution_mode)
def conv(
    net: Network,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    images = Images(x.to(net.dtype), weight.rank - 2)
    _require_fixed(images, weight)
    before, after = _padding(padding, weight.shape[2:], dilation)
    settings = _settings(images, stride, before, after, dilation, groups)
    if stems.is_stem(images.batch, weight, settings):
        if stems.tiles_the_image(images.batch, weight, settings):
            return images.restore(stems.patch_products(images.batch, weight, bias))
        images.batch, weight, settings = stems.columns_as_channels(images.batch, weight, settings)
    return images.restore(_layer("convolution_nd", images, weight, bias, weight.shape[0], settings))


@converter(aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d)
def conv_transpose(
    net: Network,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    # The builder has no deconvolution in bf16, and none that is both strided and dilated.
    x, count = x.to(net.dtype), weight.rank - 2
    if x.dtype == torch.bfloat16:
        x = x.to(torch.float32)
    if max(per_axis(stride, count)) > 1 and max(per_axis(dilation, count)) > 1:
        for axis, step in enumerate(per_axis(stride, count), x.rank - count):
            x = _spread(x, axis, step)
        stride = [1]
    images = Images(x, count)
    _require_fixed(images, weight)
    given = (weight.shape[2:], stride, padding, output_padding, dilation)
    extra, after = zip(*map(_lengthened, *(per_axis(values, images.count) for values in given)))
    settings = _settings(images, stride, padding, after, dilation, groups)
    kernel, channels = _with_zero_taps(weight, extra), weight.shape[1] * groups
    return images.restore(_layer("deconvolution_nd", images, kernel, bias, channels, settings))


@converter(aten.convolution, aten._convolution)
def convolution(
    net: Network,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *backend_flags: bool,
) -> Tensor:
    if not transposed:
        return conv(net, x, weight, bias, stride, padding, dilation, groups)
    return conv_transpose(net, x, weight, bias, stride, padding, output_padding, groups, dilation)


def _spread(x: Tensor, axis: int, step: int) -> Tensor:
    """``x`` with ``step - 1`` zeros between neighbours, which is what a stride stands for."""
    if step == 1:
        return x
    net = x.network
    places = arange(net, (size(x, axis) - 1) * step + 1)
    is_element = along((places % step).equals(0), axis, x.rank)
    return net.where(is_element, gather(x, axis, places // step), 0)


def _lengthened(taps: int, stride: int, cut: int, added: int, dilation: int) -> tuple[int, int]:
    """How many zeros to append to a deconvolution's kernel, and what to cut from the end then.

    The kernel must reach every output element: TensorRT ignores negative padding, and on the GPU it
    has left garbage in the gaps between the strides of a short kernel.
    """
    missing = max(added - cut, stride - (dilation * (taps - 1) + 1), 0)
    extra = math.ceil(missing / dilation)
    return extra, cut - added + extra * dilation


def _with_zero_taps(weight: Tensor, extra: Ints) -> Tensor:
    if not any(extra):
        return weight
    if weight.weight:
        amounts = [amount for count in reversed(extra) for amount in (0, count)]
        return weight.map(lambda kernel: functional.pad(kernel, amounts))
    shape = [*weight.shape[:2], *map(operator.add, weight.shape[2:], extra)]
    fill = weight.network.trt.SampleMode.FILL
    return window(weight, [0] * weight.rank, shape, [1] * weight.rank, mode=fill)


def _require_fixed(images: Images, weight: Tensor) -> None:
    if weight.is_dynamic or images.batch.shape[1] == DYNAMIC:
        raise Decline("TensorRT needs a fixed kernel size and number of channels", shape=True)


def _padding(padding: Ints | str, kernel: Ints, dilation: Ints) -> tuple[Ints, Ints]:
    if not isinstance(padding, str):
        return padding, padding
    if padding == "valid":
        return [0], [0]
    totals = [step * (taps - 1) for taps, step in zip(kernel, per_axis(dilation, len(kernel)))]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def _settings(
    images: Images, stride: Ints, before: Ints, after: Ints, dilation: Ints, groups: int
) -> dict[str, Any]:
    if not isinstance(groups, int):
        raise Decline("the number of groups is dynamic", shape=True)
    return {
        "stride_nd": images.setting(stride, 1),
        "pre_padding": images.setting(before, 0),
        "post_padding": images.setting(after, 0),
        "dilation_nd": images.setting(dilation, 1),
        "num_groups": groups,
    }


def _layer(
    kind: str,
    images: Images,
    weight: Tensor,
    bias: Tensor | None,
    channels: int,
    settings: dict[str, Any],
) -> Tensor:
    x, net = images.batch, weight.network
    kernel_size = images.setting(weight.shape[2:], 1)
    kernel = reshape(weight.to(x.dtype), (*weight.shape[:2], *kernel_size))
    bias = None if bias is None else bias.to(x.dtype)
    given, inputs = {"kernel": kernel, "bias": bias}, {} if kernel.weight else {1: kernel}
    layer = net.weighted_layer(
        kind, x, channels, kernel_size, weights=given, inputs=inputs, **settings
    )
    y = net.output(layer)
    # As the layer's own input, a computed bias could be read too early, and no barrier helps then.
    return y if bias is None or bias.weight else y + along(bias, 1, y.rank)
