"""Comparing the values that leave each block."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Partition
from compiler.program.compare import Tolerance, compare
from compiler.program.interpret import Interpreter
from compiler.protocol.results import BlockComparison
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import watched_run


class Blocks:
    def __init__(self, model: LoadedModel, partition: Partition) -> None:
        self.partition, self.lowered = partition, model.lowered(partition.settings).program
        self.leaving = {
            name for block in partition.blocks for name in partition.boundary(block).outputs
        }
        exported = model.exported.snapshot
        self._aliases = {n: _eager_name(partition.snapshot, exported, n) for n in self.leaving}
        self.eager_names = set(self._aliases.values())

    def compare(
        self,
        interpreter: Interpreter,
        inputs: Sequence[Any],
        eager: dict[str, Any],
        seen: dict[str, Any],
        tolerance: Tolerance,
    ) -> Iterator[BlockComparison]:
        """``eager`` holds the values of ``eager_names``, and ``seen`` those of ``leaving``."""
        reference = {name: eager[alias] for name, alias in self._aliases.items() if alias in eager}
        if missing := self.leaving - reference.keys():  # values that only the lowered graph has
            reference |= watched_run(interpreter, self.lowered, inputs, missing)[1]
        for block in self.partition.blocks:
            names = self.partition.boundary(block).outputs
            pairs = ((n, reference[n], as_dtype_of(reference[n], seen[n])) for n in names)
            yield BlockComparison(block.name, tuple(compare(*pair, tolerance) for pair in pairs))


def _eager_name(lowered: Snapshot, exported: Snapshot, name: str) -> str:
    """The exported node with the same value: a replacement keeps the name of what it replaces."""
    node = lowered[name]
    while node.is_inserted_cast and node.name not in exported and node.inputs:
        node = lowered[node.inputs[0]]
    same = node.name in exported and exported[node.name].value.shape == node.value.shape
    return node.name if same else ""


def as_dtype_of(expected: Any, actual: Any) -> Any:
    """Inside the model, autocast changes dtypes on purpose."""
    floats = all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in (expected, actual))
    return actual.to(expected.dtype) if floats else actual
