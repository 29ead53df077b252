"""Max and average pooling over windows of one size, in one to three dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import arange, size, unsqueeze
from compiler.convert.spatial import Images, pad_with_zeros, per_axis
from compiler.convert.taps import Taps, maximum, maximum_with_indices
from compiler.convert.tensor import DYNAMIC, Size, Tensor

aten = ops.aten
Ints = Sequence[int]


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

    def count(self, length: Size) -> Size:
        return (length + (self.before + self.after - self.span)) // self.stride + 1

    def rounded_up(self, length: int) -> "Slide":
        """``ceil_mode`` as padding. Unlike TensorRT's, no window of torch's starts past the end."""
        longer = self._replace(after=min(self.after + self.stride - 1, self.span - 1))
        return self if length != DYNAMIC and longer.count(length) == self.count(length) else longer

    def taps(self, x: Tensor, axis: int) -> Taps:
        net, length = x.network, size(x, axis)
        starts = unsqueeze(arange(net, self.count(length)), 1) * self.stride - self.before
        positions = starts + arange(net, self.kernel) * self.dilation
        return Taps(axis, positions, (positions > -1) & (positions < length))


def pool(x: Tensor, kind: str, slides: Sequence[Slide], counts_padding: bool = False) -> Tensor:
    """TensorRT's pooling layer, which has no dilation. ``kind`` is MAX or AVERAGE."""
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
        average_count_excludes_padding=not counts_padding,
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
    before, after = [slide.before for slide in slides], [slide.after for slide in slides]
    if divisor:
        bare = [Slide(slide.kernel, slide.stride) for slide in slides]
        mean = pool(pad_with_zeros(x, before, after), "AVERAGE", bare)
        return mean * (math.prod(slide.kernel for slide in slides) / divisor)
    if not count_include_pad or not any(before):
        return pool(x, "AVERAGE", slides)
    if before == after:
        return pool(x, "AVERAGE", slides, counts_padding=True)
    # The padding that was asked for counts, but not what ceil_mode adds to it.
    rest = [slide._replace(before=0, after=slide.after - slide.before) for slide in slides]
    return pool(pad_with_zeros(x, before, before), "AVERAGE", rest)


def in_each_dimension(name: str, function: Callable[..., object], counts: Ints = (1, 2, 3)) -> None:
    """Register ``function`` for the 1-D, 2-D and 3-D op. It takes that number first."""
    for count in counts:
        converter(getattr(aten, name.format(count)))(partial(function, count))


in_each_dimension("max_pool{}d", max_pool)
in_each_dimension("max_pool{}d_with_indices", max_pool_with_indices)
in_each_dimension("avg_pool{}d", avg_pool)
