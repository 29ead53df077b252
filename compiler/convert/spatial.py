"""What convolution, pooling and resizing share: tensors whose last axes are spatial."""

from collections.abc import Sequence

import torch

from compiler.convert.registry import Decline
from compiler.convert.shaping import (
    are_fixed,
    gather,
    larger,
    smaller,
    squeeze,
    unsqueeze,
)
from compiler.convert.tensor import Size, Tensor


class Images:
    """A tensor as TensorRT's sliding layers want it: batched, with two or three spatial axes."""

    def __init__(self, x: Tensor, count: int) -> None:
        """``count`` is how many spatial axes ``x`` has."""
        if not x.dtype.is_floating_point:
            raise Decline(f"TensorRT has no such layer for {x.dtype}", "Cast to float32 first.")
        self.count = count
        self._added = [0] * (x.rank == count + 1) + [-1] * (count == 1)
        for axis in self._added:
            x = unsqueeze(x, axis)
        self.batch = x

    def setting(self, values: Sequence[int], neutral: int) -> tuple[int, ...]:
        """One value per spatial axis of ``batch``. An added axis gets ``neutral``."""
        return (*per_axis(values, self.count), *[neutral] * (self.count == 1))

    def restore(self, result: Tensor) -> Tensor:
        return squeeze(result, self._added)


def per_axis(values: Sequence[int], count: int) -> list[int]:
    """torch lets one value stand for every axis."""
    if not are_fixed(values):
        raise Decline("TensorRT needs fixed window sizes, strides and padding", shape=True)
    return list(values) * (count if len(values) == 1 else 1)


def take(x: Tensor, axis: int, positions: Tensor, length: Size) -> Tensor:
    """The elements at ``positions`` along an axis of ``length``. Those outside read the edge."""
    return gather(x, axis, larger(smaller(positions.to(torch.int64), length - 1), 0))
