"""What the two runners share: an engine is a function from a block's inputs to its outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from compiler.convert.network import TORCH_DTYPES, Network, Requirement
from compiler.convert.tensor import DYNAMIC
from compiler.errors import CheckFailed
from compiler.graph.values import Value
from compiler.program.fakes import dtype_name
from compiler.program.interpret import CPU
from compiler.program.ops import Engine
from compiler.runtime.emulator import EmulatorError, emulate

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


class EmulatedEngine(Engine):
    """Interprets the network itself on the CPU. It never looks at the nodes that it came from."""

    def __init__(self, name: str, network: Network, outputs: Sequence[Value]) -> None:
        super().__init__(name)
        self.network, self.outputs = network, outputs
        inputs = map(network.definition.get_input, range(network.definition.num_inputs))
        self._ports = [
            InputPort(name, x.name, TORCH_DTYPES[x.dtype.name], network.inferred_shape(x), CPU)
            for x in inputs
        ]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if len(inputs) != len(self._ports):
            raise RunFailed(f"{self.__name__} takes {len(self._ports)} inputs, not {len(inputs)}.")
        tensors = [port.accept(value) for port, value in zip(self._ports, inputs)]
        try:
            results = self._emulate(tensors)
        except RunFailed:
            # A layer also stops the emulator where eager raises, as on a division by zero.
            self._raise_first_unmet(tensors)
            raise
        if not all(results[len(self.outputs) :]):
            self._raise_first_unmet(tensors)
        # As on a GPU, each result is fresh, contiguous memory.
        return as_results(
            [t.clone(memory_format=torch.contiguous_format) for t in results], self.outputs
        )

    def _raise_first_unmet(self, tensors: Sequence[torch.Tensor]) -> None:
        for requirement in self.network.requirements:
            if not self._is_met(requirement, tensors):
                where = f"{requirement.node_name} in {self.__name__}"
                raise CheckFailed(f"{where} failed, as it does in PyTorch: {requirement.message}")

    def _is_met(self, requirement: Requirement, tensors: Sequence[torch.Tensor]) -> bool:
        [holds] = self._emulate(tensors, [requirement.holds.trt.name])
        return bool(holds.all())

    def _emulate(
        self, tensors: Sequence[torch.Tensor], wanted: Sequence[str] = ()
    ) -> list[torch.Tensor]:
        network = self.network
        try:
            return emulate(network.trt, network.definition, network.weights, tensors, wanted)
        except EmulatorError as error:
            raise RunFailed(f"{self.__name__} failed on the emulator: {error}") from error
