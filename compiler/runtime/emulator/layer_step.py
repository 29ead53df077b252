"""What the function for one layer type is given, and the checks that such functions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compiler.device.layers import read_setting

WeightLookup = Callable[[Any, str], Tensor | None]

_DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "FP8": torch.float8_e4m3fn,
    "INT8": torch.int8,
    "INT4": torch.int8,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}


class EmulatorError(RuntimeError):
    """The network cannot be emulated, or TensorRT would fail or be undefined on it."""


@dataclass(frozen=True)
class LayerStep:
    """One layer, with the values of its inputs. An input that was never set is None."""

    layer: Any
    inputs: Sequence[Tensor | None]
    lookup: WeightLookup

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int = 0) -> Tensor:
        value = self.optional(index)
        if value is None:
            raise EmulatorError(f"input {index} is not set")
        return value

    def operands(self) -> list[Tensor]:
        return [self.operand(index) for index in range(len(self.inputs))]

    def weights(self, role: str) -> Tensor | None:
        """The layer's weights in this role. To TensorRT, empty weights are absent ones."""
        value = self.lookup(self.layer, role)
        return None if value is None or value.numel() == 0 else value.detach().cpu()

    def dimensions(self, index: int, setting: str) -> list[int] | None:
        """Integers from input `index` if it is set, and otherwise from the layer's setting."""
        value = self.optional(index)
        if value is not None:
            return integers(value)
        static = read_setting(self.layer, setting)
        return None if static is None else list(static)

    def required_dimensions(self, index: int, setting: str) -> list[int]:
        dimensions = self.dimensions(index, setting)
        if dimensions is None:
            raise EmulatorError(f"neither {setting} nor input {index} is set")
        return dimensions


def require(condition: object, cause: str) -> None:
    if not condition:
        raise EmulatorError(cause)


def torch_dtype(dtype: Any) -> torch.dtype:
    require(dtype.name in _DTYPES, f"the emulator has no {dtype.name} type")
    return _DTYPES[dtype.name]


def integers(value: Tensor) -> list[int]:
    require(value.dtype in (torch.int32, torch.int64), f"expected integers, got {value.dtype}")
    return list(value.reshape(-1).tolist())


def widen(value: Tensor) -> Tensor:
    return value.float() if value.is_floating_point() else value


def masked_axes(mask: int, rank: int) -> list[int]:
    require(mask >> rank == 0, f"the axes mask {mask:#b} exceeds rank {rank}")
    return [axis for axis in range(rank) if mask >> axis & 1]


def single_axis(mask: int, rank: int) -> int:
    axes = masked_axes(mask, rank)
    require(len(axes) == 1, f"the axes mask {mask:#b} must name exactly one axis")
    return axes[0]


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Reshapes a vector so that it broadcasts along one axis."""
    return vector.reshape([vector.numel() if other == axis else 1 for other in range(rank)])


def require_same_dtype(*values: Tensor) -> None:
    dtypes = [value.dtype for value in values]
    require(len(set(dtypes)) <= 1, f"mixed dtypes: {', '.join(map(str, dtypes))}")


def require_broadcastable(*shapes: Sequence[int]) -> None:
    """TensorRT stretches dimensions of length 1 but, unlike PyTorch, never adds any."""
    listed = " and ".join(str(tuple(shape)) for shape in shapes)
    require(len({len(shape) for shape in shapes}) == 1, f"ranks differ: {listed}")
    for lengths in zip(*shapes, strict=True):
        require(len(set(lengths) - {1}) <= 1, f"shapes do not broadcast: {listed}")


def require_broadcastable_to(value: Tensor, shape: Sequence[int]) -> None:
    require_broadcastable(value.shape, shape)
    require(
        all(length in (1, target) for length, target in zip(value.shape, shape, strict=True)),
        f"{tuple(value.shape)} does not broadcast to {tuple(shape)}",
    )
