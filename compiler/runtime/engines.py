"""What the two runners share: an engine is a function from a block's inputs to its outputs."""

from collections.abc import Sequence
from typing import Any

import torch

from compiler.convert.network import Network
from compiler.errors import CheckFailed
from compiler.graph.values import Value
from compiler.program.ops import Engine
from compiler.runtime.emulator import EmulatorError, emulate

SCALAR_DTYPES = {int: torch.int64, float: torch.float32, bool: torch.bool}


class RunFailed(CheckFailed):
    """An engine could not be loaded or run."""


def as_tensor(value: Any) -> torch.Tensor:
    """A symbolic scalar crosses into an engine as a tensor of one element."""
    return (
        value
        if isinstance(value, torch.Tensor)
        else torch.tensor(value, dtype=SCALAR_DTYPES[type(value)])
    )


def as_results(tensors: Sequence[torch.Tensor], outputs: Sequence[Value]) -> tuple[Any, ...]:
    return tuple([t if value.kind == "tensor" else t.item() for t, value in zip(tensors, outputs)])


class EmulatedEngine(Engine):
    """Interprets the network itself on the CPU. It never looks at the nodes that it came from."""

    def __init__(self, name: str, network: Network, outputs: Sequence[Value]) -> None:
        super().__init__(name)
        self.network, self.outputs = network, outputs

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        network, tensors = self.network, [as_tensor(value) for value in inputs]
        try:
            results = emulate(network.trt, network.definition, network.weights, tensors)
        except EmulatorError as error:
            raise RunFailed(f"{self.__name__} failed on the emulator: {error}") from error
        # As on a GPU, each result is fresh, contiguous memory.
        return as_results(
            [t.clone(memory_format=torch.contiguous_format) for t in results], self.outputs
        )
