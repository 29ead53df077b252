"""An engine that is only interpreted, on the CPU."""

from collections.abc import Sequence
from typing import Any

import torch

from compiler.base.errors import CheckFailed
from compiler.convert.network import Network, Requirement
from compiler.device.dtypes import TORCH_DTYPES
from compiler.device.output_names import overwritten_inputs
from compiler.graph.values import Value
from compiler.program.interpret import CPU
from compiler.program.ops import Engine
from compiler.runtime.emulator import EmulatorError, emulate
from compiler.runtime.engines import InputPort, RunFailed, as_results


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
        results = map(network.definition.get_output, range(network.definition.num_outputs))
        self.overwritten = overwritten_inputs(result.name for result in results)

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
