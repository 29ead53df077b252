"""A TensorRT network as a snapshot, so that it can be shown like any other stage."""

from collections.abc import Iterable
from typing import Any

from compiler.convert.network import Network
from compiler.device.dtypes import TORCH_DTYPES
from compiler.device.layers import layer_attributes, layer_kind, typed_layers
from compiler.engine.spec import EngineSpec
from compiler.graph.bodies import every_op
from compiler.graph.origin import NO_ORIGIN
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node, referenced
from compiler.graph.values import Value
from compiler.program.fakes import dtype_name


def network_snapshot(spec: EngineSpec) -> Snapshot:
    """One node per layer. Its ``note`` is the name of the lowered node that it was made for."""
    network = spec.network()
    definition, nodes, producers = network.definition, [], {}
    for index, name in enumerate(spec.boundary.inputs):
        producers[definition.get_input(index).name] = name
        nodes.append(Node(name, "input", "input", value=spec.snapshot[name].value))
    layers = typed_layers(network.trt, definition)
    producers |= {x.get_output(i).name: x.name for x in layers for i in range(x.num_outputs)}
    owners = {node.name: node for node in every_op(spec.snapshot)} | spec.snapshot.by_name
    nodes += (_layer_node(network, owners, layer, producers) for layer in _sources_first(layers))
    results = (Ref(producers[definition.get_output(i).name]) for i in range(definition.num_outputs))
    return Snapshot(f"{spec.name}.network", (*nodes, output_node(results)))


def _sources_first(layers: list[Any]) -> Iterable[Any]:
    """A constant that is set as a layer's further input is only made after that layer."""
    by_output = {x.get_output(i).name: x for x in layers for i in range(x.num_outputs)}
    ordered: dict[str, Any] = {}

    def add(layer: Any) -> None:
        for tensor in filter(None, _earlier_inputs(layer)):
            if (source := by_output.get(tensor.name)) and source.name not in ordered:
                add(source)
        ordered[layer.name] = layer

    for layer in layers:
        add(layer)
    return ordered.values()


def _earlier_inputs(layer: Any) -> list[Any]:
    """All but the value that a recurrence takes from the trip before, which would close a cycle."""
    count = 1 if layer_kind(layer) == "RECURRENCE" else layer.num_inputs
    return [layer.get_input(index) for index in range(count)]


def _layer_node(
    network: Network, owners: dict[str, Node], layer: Any, producers: dict[str, str]
) -> Node:
    inputs = _earlier_inputs(layer)
    args = tuple(None if tensor is None else Ref(producers[tensor.name]) for tensor in inputs)
    values = tuple(_value(network, layer.get_output(index)) for index in range(layer.num_outputs))
    owner = owners.get(layer.metadata)
    kind = layer_kind(layer).lower()
    attributes: Any = tuple(layer_attributes(layer).items())
    if kind == "recurrence":
        attributes += (("next", producers[layer.get_input(1).name]),)
    return Node(
        layer.name,
        "weight" if kind == "constant" else "op",
        f"trt.{kind}",
        args,
        attributes,
        referenced(args),
        values[0] if len(values) == 1 else Value("tuple", items=values),
        owner.origin._replace(made_by="convert") if owner else NO_ORIGIN,
        layer.metadata,
    )


def _value(network: Network, tensor: Any) -> Value:
    shape = tuple(size if size >= 0 else "?" for size in network.inferred_shape(tensor))
    return Value("tensor", dtype_name(TORCH_DTYPES[tensor.dtype.name]), shape)
