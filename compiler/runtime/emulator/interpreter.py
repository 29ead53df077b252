"""Walks a network definition, running each layer and checking it against TensorRT's inference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import torch
from torch import Tensor

from compiler.device.layers import layer_kind, read_setting, typed_layers
from compiler.runtime.emulator.layer_step import (
    EmulatorError,
    LayerStep,
    WeightLookup,
    require,
    torch_dtype,
)
from compiler.runtime.emulator.registry import run_layer


@dataclass(frozen=True, eq=False)
class _Node:
    """A layer, with the names of the tensors that it reads and writes."""

    layer: Any
    kind: str
    inputs: tuple[str | None, ...]
    outputs: tuple[str, ...]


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
    nodes = _schedule([_node(layer) for layer in typed_layers(trt, definition)], outputs)
    uses = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
    values = _bind_inputs(definition, inputs)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for node in nodes:
            values.update(zip(node.outputs, _run(node, values, weights), strict=True))
            uses.subtract(node.inputs)
            for name in (*node.inputs, *node.outputs):
                if name is not None and not uses[name]:
                    values.pop(name, None)
        # An engine's outputs never share memory with its inputs, its weights or each other.
        return [values[name].clone(memory_format=torch.contiguous_format) for name in outputs]


def _node(layer: Any) -> _Node:
    inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
    return _Node(
        layer,
        layer_kind(layer),
        tuple(None if tensor is None else tensor.name for tensor in inputs),
        tuple(layer.get_output(index).name for index in range(layer.num_outputs)),
    )


def _schedule(nodes: list[_Node], outputs: list[str]) -> list[_Node]:
    """The layers that an output or assertion depends on, each after those that it reads.

    The order of definition will not do: `set_input` can feed a layer from a later one.
    """
    producers = {name: node for node in nodes for name in node.outputs}
    pending = [producers[name] for name in outputs if name in producers]
    pending += [node for node in nodes if node.kind == "ASSERTION"]
    sources: dict[_Node, list[_Node]] = {}
    while pending:
        node = pending.pop()
        if node not in sources:
            sources[node] = [producers[name] for name in node.inputs if name in producers]
            pending += sources[node]
    # Sorting each layer's ancestors just ahead of it keeps as close to the order of definition
    # as possible, so the first error reported is the earliest and few values are alive at once.
    ordered: dict[_Node, None] = {}
    for node in nodes:
        if node in sources:
            ordered.update(dict.fromkeys(_with_missing_ancestors(node, sources, ordered)))
    return list(ordered)


def _with_missing_ancestors(
    node: _Node, sources: dict[_Node, list[_Node]], done: dict[_Node, None]
) -> list[_Node]:
    missing: dict[_Node, list[_Node]] = {}
    pending = [node]
    while pending:
        current = pending.pop()
        if current not in missing:
            missing[current] = [source for source in sources[current] if source not in done]
            pending += missing[current]
    try:
        return list(TopologicalSorter(missing).static_order())
    except CycleError as error:
        raise EmulatorError(f"{_describe(node)}: the emulator cannot run loops") from error


def _bind_inputs(definition: Any, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    expected = definition.num_inputs
    require(len(inputs) == expected, f"the network takes {expected} inputs, not {len(inputs)}")
    values = {}
    for index, value in enumerate(inputs):
        tensor = definition.get_input(index)
        _check(tensor, value, f"input {tensor.name!r}")
        values[tensor.name] = value.detach().cpu()
    return values


def _run(node: _Node, values: dict[str, Tensor], weights: WeightLookup) -> tuple[Tensor, ...]:
    inputs = [None if name is None else values[name] for name in node.inputs]
    try:
        results = run_layer(node.kind, LayerStep(node.layer, inputs, weights))
        for index, result in enumerate(results):
            _check(node.layer.get_output(index), result, f"output {index}")
    except (RuntimeError, ValueError, IndexError) as error:
        # Torch's own complaints land here too, and are as much in need of the layer's name.
        raise EmulatorError(f"{_describe(node)}: {error}") from error
    return results


def _check(tensor: Any, value: Tensor, label: str) -> None:
    shape = read_setting(tensor, "shape")
    require(shape is not None, "TensorRT rejects this layer; its log says why")
    dtype = torch_dtype(tensor.dtype)
    require(value.dtype == dtype, f"{label} is {value.dtype}, but TensorRT expects {dtype}")
    fits = value.dim() == len(shape) and all(
        expected in (-1, actual) for expected, actual in zip(shape, value.shape, strict=True)
    )
    require(fits, f"{label} has shape {tuple(value.shape)}, but TensorRT expects {shape}")


def _describe(node: _Node) -> str:
    origin = f" ({node.layer.metadata})" if node.layer.metadata else ""
    return f"{node.kind} layer {node.layer.name!r}{origin}"
