"""Max and average pooling over windows of one size, in one to three dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import ops

from compiler.convert.families.gathered_pooling import Taps, average, maximum, maximum_with_indices
from compiler.convert.network import Network
from compiler.convert.numerics import is_nan, where
from compiler.convert.registry import converter
from compiler.convert.shaping import along, arange, size, unsqueeze
from compiler.convert.spatial import Images, Ints, per_axis
from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC

aten = ops.aten

LARGEST_VOLUME = 99_999
"""Of a window of TensorRT's pooling layer."""
WIDEST = 256
"""Past the first axis. With a wider window, the layer reads out of bounds on a GPU."""


class Slide(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def windows(self, length: Size) -> Size:
        return (length + (self.before + self.after - self.span)) // self.stride + 1

    def rounded_up(self, length: int) -> "Slide":
        """``ceil_mode`` as padding. Unlike TensorRT's, no window of torch's starts past the end."""
        longer = self._replace(after=min(self.after + self.stride - 1, self.span - 1))
        return (
            self if length != DYNAMIC and longer.windows(length) == self.windows(length) else longer
        )

    def trimmed(self, length: int) -> "Slide":
        """A lone window that overhangs the end, as with ``ceil_mode``, cut off there."""
        reach = length + self.before
        overhangs = length != DYNAMIC and self.kernel > reach and self.windows(length) == 1
        return Slide(reach, reach, self.before) if overhangs else self

    def starts(self, x: Tensor, axis: int) -> Tensor:
        return arange(x.network, self.windows(size(x, axis))) * self.stride - self.before

    def taps(self, x: Tensor, axis: int) -> Taps:
        offsets = arange(x.network, self.kernel) * self.dilation
        positions = unsqueeze(self.starts(x, axis), 1) + offsets
        return Taps(axis, positions, (positions > -1) & (positions < size(x, axis)))

    def extents(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Each window's length inside ``x``, and with the padding, less what ``ceil_mode`` adds."""
        net, starts = x.network, self.starts(x, axis).to(torch.float32)
        room = net.tensor(size(x, axis), torch.float32) - starts
        inside = net.binary("MIN", room, self.kernel) + net.binary("MIN", starts, 0)
        return inside, net.binary("MIN", room + self.before, self.kernel)


def pool(x: Tensor, kind: str, slides: Sequence[Slide]) -> Tensor:
    """TensorRT's pooling layer, if the window suits it. ``kind`` is MAX or AVERAGE. No dilation."""
    slides = list(map(Slide.trimmed, slides, x.shape[-len(slides) :]))
    kernel = [slide.kernel for slide in slides]
    if math.prod(kernel) > LARGEST_VOLUME or max(kernel[1:], default=1) > WIDEST:
        return (maximum if kind == "MAX" else average)(x, _taps(x, slides)).to(x.dtype)
    pooled = _layer(x, kind, slides)
    # The layer's maximum passes over NaN.
    return where(_holds_nan(x, slides), math.nan, pooled) if kind == "MAX" else pooled


def _holds_nan(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Whether each window has a NaN in it."""
    if _is_rectified(x):
        # With no -inf to cancel an inf, only a NaN makes the average NaN. This saves a kernel.
        return is_nan(_layer(x, "AVERAGE", slides))
    return _layer(is_nan(x).to(x.dtype), "MAX", slides) > 0


def _is_rectified(x: Tensor) -> bool:
    """Whether the node's input comes from a ReLU in the same engine."""
    source = x.network.node.all_input_nodes[0]
    return source.target == aten.relu.default and not x.trt.is_network_input


def _layer(x: Tensor, kind: str, slides: Sequence[Slide]) -> Tensor:
    net, images = x.network, Images(x, len(slides))
    kernel, stride, before, after, _ = zip(*slides)
    pooled = net.add(
        "pooling_nd",
        images.batch,
        getattr(net.trt.PoolingType, kind),
        images.setting(kernel, 1),
        stride_nd=images.setting(stride, 1),
        pre_padding=images.setting(before, 0),
        post_padding=images.setting(after, 0),
        average_count_excludes_padding=True,
    )
    return images.restore(pooled)


def _slides(
    count: int,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[Slide]:
    settings = (kernel, stride or kernel, padding, padding, dilation)
    slides = list(map(Slide, *(per_axis(values, count) for values in settings)))
    return list(map(Slide.rounded_up, slides, x.shape[-count:])) if ceil_mode else slides


def _taps(x: Tensor, slides: Sequence[Slide]) -> list[Taps]:
    return [slide.taps(x, axis) for axis, slide in enumerate(slides, x.rank - len(slides))]


def max_pool(
    count: int,
    net: Network,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    slides = _slides(count, x, kernel, stride, padding, dilation, ceil_mode)
    if x.dtype.is_floating_point and all(slide.span == slide.kernel for slide in slides):
        return pool(x, "MAX", slides)
    return maximum(x, _taps(x, slides))


def max_pool_with_indices(
    count: int,
    net: Network,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    slides = _slides(count, x, kernel, stride, padding, dilation, ceil_mode)
    return maximum_with_indices(x, _taps(x, slides))


def avg_pool(
    count: int,
    net: Network,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    slides = _slides(count, x, kernel, stride, padding, [1], ceil_mode)
    mean = pool(x, "AVERAGE", slides)
    if not divisor and not (count_include_pad and any(slide.before for slide in slides)):
        return mean
    # The layer's own switch for counting the padding had no effect on the GPU, so rescale.
    factor = net.tensor(1 / (divisor or 1), torch.float32)
    for axis, slide in enumerate(slides, x.rank - count):
        inside, padded = slide.extents(x, axis)
        factor = factor * along(inside if divisor else inside / padded, axis, x.rank)
    return mean * factor


def in_each_dimension(name: str, function: Callable[..., object], counts: Ints = (1, 2, 3)) -> None:
    """Register ``function`` for the 1-D, 2-D and 3-D op. It takes that number first."""
    for count in counts:
        converter(getattr(aten, name.format(count)))(partial(function, count))


in_each_dimension("max_pool{}d", max_pool)
in_each_dimension("max_pool{}d_with_indices", max_pool_with_indices)
in_each_dimension("avg_pool{}d", avg_pool)
