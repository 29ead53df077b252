"""Running layers in an order that suits them, each checked against TensorRT's own inference."""

from collections import Counter
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Protocol

from torch import Tensor

from compiler.device.layers import read_setting
from compiler.runtime.emulator.layer_step import (
    EmulatorError,
    LayerStep,
    WeightLookup,
    require,
    torch_dtype,
)
from compiler.runtime.emulator.registry import run_layer
from compiler.runtime.emulator.scopes import Wired

Values = MutableMapping[str, Tensor]


class Step(Protocol):
    """A layer, or a whole loop or conditional."""

    inputs: Sequence[str | None]
    outputs: Sequence[str]

    def run(self, values: Values) -> Sequence[Tensor]: ...


class OneLayer:
    def __init__(self, node: Wired, weights: WeightLookup) -> None:
        self.node, self.weights = node, weights
        self.inputs: Sequence[str | None] = node.inputs
        self.outputs: Sequence[str] = node.outputs
        self._has_run = False

    def __str__(self) -> str:
        return str(self.node)

    def run(self, values: Values) -> Sequence[Tensor]:
        node = self.node
        inputs = [None if name is None else values[name] for name in node.inputs]
        try:
            results = run_layer(node.kind, LayerStep(node.layer, inputs, self.weights))
            for index, result in enumerate(() if self._has_run else results):
                check_type(node.layer.get_output(index), result, f"output {index}")
        except (RuntimeError, ValueError, IndexError) as error:
            # Torch's own complaints land here too, and are as much in need of the layer's name.
            raise EmulatorError(f"{node}: {error}") from error
        self._has_run = True  # in a loop, later trips have the same types
        return results


@dataclass(frozen=True)
class Plan:
    """Steps in order, and the tensors that they are run for."""

    steps: Sequence[Step]
    targets: Sequence[str]

    @property
    def reads(self) -> list[str]:
        """The tensors that it must be given."""
        made = {name for step in self.steps for name in step.outputs}
        read = (*(name for step in self.steps for name in step.inputs), *self.targets)
        return [name for name in dict.fromkeys(read) if name is not None and name not in made]

    def run(self, values: Values) -> list[Tensor]:
        """Values are let go after their last use."""
        uses = Counter([*self.targets, *(name for step in self.steps for name in step.inputs)])
        for step in self.steps:
            values.update(zip(step.outputs, step.run(values), strict=True))
            uses.subtract(step.inputs)
            for name in (*step.inputs, *step.outputs):
                if name is not None and not uses[name]:
                    values.pop(name, None)
        return [values[name] for name in self.targets]


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Each step after those that it reads, and otherwise as they are given.

    The order of definition will not do: ``set_input`` can feed a layer from a later one. Keeping
    close to it means that the first error reported is the earliest, and few values are alive.
    """
    steps = list(steps)
    producers = {name: step for step in steps for name in step.outputs}
    sources = {x: [producers[name] for name in x.inputs if name in producers] for x in steps}
    ordered: dict[Step, None] = {}
    for step in steps:
        ordered.update(dict.fromkeys(_with_missing_ancestors(step, sources, ordered)))
    return list(ordered)


def _with_missing_ancestors(
    step: Step, sources: dict[Step, list[Step]], done: dict[Step, None]
) -> list[Step]:
    missing: dict[Step, list[Step]] = {}
    pending = [step]
    while pending:
        current = pending.pop()
        if current not in missing:
            missing[current] = [source for source in sources[current] if source not in done]
            pending += missing[current]
    try:
        return list(TopologicalSorter(missing).static_order())
    except CycleError as error:
        raise EmulatorError(f"{step}: only a recurrence layer may close a cycle") from error


def check_type(tensor: Any, value: Tensor, label: str) -> None:
    shape = read_setting(tensor, "shape")
    require(shape is not None, "TensorRT rejects this layer; its log says why")
    dtype = torch_dtype(tensor.dtype)
    require(value.dtype == dtype, f"{label} is {value.dtype}, but TensorRT expects {dtype}")
    fits = value.dim() == len(shape) and all(
        expected in (-1, actual) for expected, actual in zip(shape, value.shape, strict=True)
    )
    require(fits, f"{label} has shape {tuple(value.shape)}, but TensorRT expects {shape}")
