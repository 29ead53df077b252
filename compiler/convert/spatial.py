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

Ints = Sequence[int]


class Images:
    """A tensor as TensorRT's sliding layers want it: batched, with two or three spatial axes."""

    def __init__(self, x: Tensor, count: int) -> None:
        """``count`` is how many spatial axes ``x`` has."""
        if not x.dtype.is_floating_point:
            raise Decline(f"TensorRT has no such layer for {x.dtype}", "Cast to float32 first.")
        self.count = count
        self._added: list[int] = []
        if x.rank == count + 1:  # it has no batch axis
            self._added.append(0)
        if count == 1:
            self._added.append(-1)
        for axis in self._added:
            x = unsqueeze(x, axis)
        self.batch = x

    def setting(self, values: Sequence[int], neutral: int) -> tuple[int, ...]:
        """One value per spatial axis of ``batch``. An added axis gets ``neutral``."""
        given = tuple(per_axis(values, self.count))
        return (*given, neutral) if self.count == 1 else given

    def restore(self, result: Tensor) -> Tensor:
        return squeeze(result, self._added)


def per_axis(values: Sequence[int], count: int) -> list[int]:
    """One value for each of ``count`` axes. torch lets a single value stand for them all."""
    if not are_fixed(values):
        raise Decline("TensorRT needs fixed window sizes, strides and padding", shape=True)
    return list(values) * (count if len(values) == 1 else 1)


def take(x: Tensor, axis: int, positions: Tensor, length: Size) -> Tensor:
    """The elements at ``positions`` along an axis of ``length``. Those outside read the edge."""
    return gather(x, axis, larger(smaller(positions.to(torch.int64), length - 1), 0))
