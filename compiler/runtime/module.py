"""The compiled model, as an ``nn.Module`` with the original signature."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compiler.graph.exported import Signature
from compiler.graph.ranges import Ranges
from compiler.graph.snapshot import Snapshot
from compiler.program.contract import InputContract
from compiler.program.interpret import Interpreter
from compiler.program.load import WeightSource, load_snapshot
from compiler.program.ops import Op
from compiler.program.trees import flat_arity, flatten_call, nest_results
from compiler.runtime.shortcut import shortcut_for


class CompiledModule(torch.nn.Module):
    """Runs a graph in which each engine is one node, among the nodes that stay in PyTorch."""

    def __init__(
        self,
        graph: Snapshot,
        weights: WeightSource,
        engines: Mapping[str, Op],
        signature: Signature,
        ranges: Ranges,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.engines, self.signature, self.device = engines, signature, device
        self.program = load_snapshot(
            graph, weights, None, {f"engine.{n}": e for n, e in engines.items()}
        )
        self._contract = InputContract(graph, ranges, signature.guards)
        self._takes_flat = flat_arity(signature)
        self._shortcut = shortcut_for(graph, engines, device)
        self._interpreter = Interpreter(device, keep_weights=True)
        placeholders = self.program.placeholders
        self._inputs = [node for node in placeholders if "weight" not in node.meta]
        self._state = {
            node: self._interpreter.copy(node.meta["weight"].tensor())
            for node in placeholders
            if "weight" in node.meta
        }

    @property
    def runner(self) -> str:
        """``gpu``, or ``emulator`` if the engines are only interpreted on the CPU."""
        return "gpu" if self.device.type == "cuda" else "emulator"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        flat = (
            args
            if self._takes_flat == len(args) and not kwargs
            else flatten_call(self.signature, args, kwargs)
        )
        return nest_results(self.signature, self.run(flat))

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """From flat inputs to flat results."""
        if self._shortcut and (results := self._shortcut(inputs)) is not None:
            return results
        moved = [
            x.to(self.device) if isinstance(x, torch.Tensor) else x for x in self.checked(inputs)
        ]
        with torch.no_grad():
            values = {**self._state, **dict(zip(self._inputs, moved))}
            results = self._interpreter.run_from(self.program, values)
            for node, original, copy in zip(self._inputs, inputs, moved):
                if copy is not original and node.name in self.program.output.kwargs:
                    original.copy_(copy)
        return results

    def checked(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._contract.check(inputs)
        return inputs
