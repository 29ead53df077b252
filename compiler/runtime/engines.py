"""What the two runners share: an engine is a function from a block's inputs to its outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from compiler.base.errors import CheckFailed
from compiler.device.dtypes import DYNAMIC
from compiler.graph.values import Value
from compiler.program.fakes import dtype_name

SCALAR_DTYPES = {int: torch.int64, float: torch.float32, bool: torch.bool}


class RunFailed(CheckFailed):
    """An engine could not be loaded or run."""


class InputPort(NamedTuple):
    """What an engine takes at one input. TensorRT itself reads whatever lies at an address."""

    engine_name: str
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    device: torch.device

    def accept(self, value: Any) -> torch.Tensor:
        """The value as a tensor on the port's device. Its dtype and shape must be the port's."""
        tensor = value if isinstance(value, torch.Tensor) else self._from_number(value)
        if tensor.dtype != self.dtype or not self._fits(tensor.shape):
            raise self._refusal(_described(tensor.dtype, tensor.shape))
        if tensor.layout != torch.strided or tensor.is_meta:
            raise self._refusal("a tensor that is sparse or holds no data")
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def _fits(self, shape: torch.Size) -> bool:
        if shape == self.shape:
            return True
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(ours in (DYNAMIC, n) for ours, n in pairs)

    def _from_number(self, value: Any) -> torch.Tensor:
        """A symbolic scalar crosses into an engine as a tensor of one element."""
        dtype = SCALAR_DTYPES.get(type(value))
        if dtype is None or not torch.can_cast(dtype, self.dtype) or self.shape not in ((), (1,)):
            raise self._refusal(f"a value of type {type(value).__name__}")
        return torch.full(self.shape, value, dtype=self.dtype, device=self.device)

    def _refusal(self, given: str) -> RunFailed:
        return RunFailed(
            f"{self.engine_name} takes {_described(self.dtype, self.shape)} as {self.name}, and "
            f"was given {given}. What runs before it must give what it gave in the export."
        )


def _described(dtype: torch.dtype, shape: tuple[int, ...]) -> str:
    sizes = ",".join("?" if size == DYNAMIC else str(size) for size in shape)
    return f"{dtype_name(dtype)}[{sizes}]"


def as_results(tensors: Sequence[torch.Tensor], outputs: Sequence[Value]) -> tuple[Any, ...]:
    return tuple([t if value.kind == "tensor" else t.item() for t, value in zip(tensors, outputs)])
