"""Walks a network definition, running each layer and checking it against TensorRT's inference."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from compiler.device.layers import typed_layers
from compiler.runtime.emulator.control_flow import Conditional, Loop
from compiler.runtime.emulator.layer_step import WeightLookup, require
from compiler.runtime.emulator.scopes import ENTRIES, Construct, Scopes, Wired
from compiler.runtime.emulator.steps import OneLayer, Plan, Step, check_type, in_order


def emulate(
    trt: Any,
    definition: Any,
    weights: WeightLookup,
    inputs: Sequence[Tensor],
    wanted: Sequence[str] = (),
) -> list[Tensor]:
    """Runs a strongly typed network on the CPU, with inputs and outputs in the network's order.

    `weights(layer, role)` returns the tensor that the layer was given as `trt.Weights`, or None.
    The roles are "weights", "kernel", "bias", "shift", "scale" and "power".
    `wanted` names tensors to give instead of the outputs; only the layers that they depend on run.
    """
    outputs = list(wanted) or [
        definition.get_output(index).name for index in range(definition.num_outputs)
    ]
    scopes = Scopes([Wired.of(layer) for layer in typed_layers(trt, definition)], outputs)
    plan = _Planner(scopes, weights).whole(outputs)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        results = plan.run(_bind_inputs(definition, inputs))
        # An engine's outputs never share memory with its inputs, its weights or each other.
        return [result.clone(memory_format=torch.contiguous_format) for result in results]


class _Planner:
    def __init__(self, scopes: Scopes, weights: WeightLookup) -> None:
        self._scopes, self._weights = scopes, weights
        self._places = {node: place for place, node in enumerate(scopes.nodes)}
        self._steps: dict[Wired | Construct, Step] = {}

    def whole(self, outputs: Sequence[str]) -> Plan:
        assertions = [node for node in self._scopes.nodes if node.kind == "ASSERTION"]
        for name in (*outputs, *(node.source(0) for node in assertions)):
            cause = "can leave its loop or conditional only through an output layer"
            require(not self._scopes.of(name), f"{name!r} {cause}")
        return self.plan(outputs, None, assertions)

    def plan(
        self, targets: Sequence[str], within: Construct | None, also: Iterable[Wired] = ()
    ) -> Plan:
        """The steps that the targets depend on, back to the edge of the construct."""
        pending, places = [*also, *self._producers(targets, within)], dict[Step, int]()
        while pending:
            if (step := self._step(node := pending.pop())) not in places:
                places[step] = self._places[node]
                pending += self._producers(step.inputs, within)
        return Plan(in_order(sorted(places, key=places.__getitem__)), targets)

    def _producers(self, tensors: Iterable[str | None], within: Construct | None) -> list[Wired]:
        scopes = self._scopes
        names = (name for name in tensors if within is None or scopes.is_inside(name, within))
        nodes = (scopes.producers[name] for name in names if name in scopes.producers)
        return [x for x in nodes if x.kind not in ENTRIES or scopes.construct_of[x] is not within]

    def _step(self, node: Wired) -> Step:
        construct = self._scopes.construct_of.get(node)
        key = construct or node
        if key not in self._steps and construct:
            kind = Loop if construct.is_loop else Conditional
            self._steps[key] = kind(construct, self._scopes, self.plan)
        elif key not in self._steps:
            self._steps[key] = OneLayer(node, self._weights)
        return self._steps[key]


def _bind_inputs(definition: Any, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    expected = definition.num_inputs
    require(len(inputs) == expected, f"the network takes {expected} inputs, not {len(inputs)}")
    values = {}
    for index, value in enumerate(inputs):
        tensor = definition.get_input(index)
        check_type(tensor, value, f"input {tensor.name!r}")
        values[tensor.name] = value.detach().cpu()
    return values
