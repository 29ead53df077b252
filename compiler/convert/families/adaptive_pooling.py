"""Pooling to a given size, where windows can overlap and differ in length."""

from collections.abc import Sequence

from compiler.convert.families.gathered_pooling import Taps, average, maximum_with_indices
from compiler.convert.families.pooling import Slide, in_each_dimension, pool
from compiler.convert.families.reduction import extremum
from compiler.convert.network import Network
from compiler.convert.shaping import arange, reduce, size, unsqueeze
from compiler.convert.tensor import Size, Tensor
from compiler.device.dtypes import DYNAMIC


def adaptive_avg_pool(count: int, net: Network, x: Tensor, wanted: Sequence[Size]) -> Tensor:
    targets = _targets(x, count, wanted)
    if whole := [axis for axis, target in targets.items() if target == 1]:
        x = reduce(x, "AVG", whole, keepdim=True)
    changed = {axis: target for axis, target in targets.items() if target != x.shape[axis]}
    if not changed:
        return x
    if slides := _even_slides(x, targets):
        return pool(x, "AVERAGE", slides)
    return average(x, [_taps(x, axis, target) for axis, target in changed.items()])


def adaptive_max_pool(
    count: int, net: Network, x: Tensor, wanted: Sequence[Size]
) -> tuple[Tensor, Tensor]:
    targets = _targets(x, count, wanted)
    values, indices = maximum_with_indices(x, [_taps(x, *target) for target in targets.items()])
    # The builder drops the gathers if only these values are read.
    if all(target == 1 for target in targets.values()):
        values = extremum(x, "MAX", list(targets), keepdim=True)
    elif slides := _even_slides(x, targets):
        values = pool(x, "MAX", slides)
    return values, indices


def _targets(x: Tensor, count: int, wanted: Sequence[Size]) -> dict[int, Size]:
    return dict(enumerate(list(wanted) * (count // len(wanted)), x.rank - count))


def _even_slides(x: Tensor, targets: dict[int, Size]) -> list[Slide] | None:
    slides = []
    for axis, target in targets.items():
        length = x.shape[axis]
        if not isinstance(target, int) or length == DYNAMIC or length % target:
            return None
        slides.append(Slide(length // target, length // target))
    return slides


def _taps(x: Tensor, axis: int, target: Size) -> Taps:
    net, length = x.network, size(x, axis)
    steps = unsqueeze(arange(net, target), 1) * length
    starts, ends = steps // target, (steps + length + (target - 1)) // target
    positions = starts + arange(net, length // target + 2)
    return Taps(axis, positions, positions < ends)


in_each_dimension("adaptive_avg_pool{}d", adaptive_avg_pool)
in_each_dimension("_adaptive_avg_pool{}d", adaptive_avg_pool, (2, 3))
in_each_dimension("adaptive_max_pool{}d", adaptive_max_pool)
