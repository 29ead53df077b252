"""How the layers of a finished network are joined, and changing that."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from compiler.convert.network import Network
from compiler.convert.tensor import Tensor
from compiler.device.dtypes import TORCH_DTYPES
from compiler.device.layers import layer_kind, read_setting, typed_layers


class Edge(NamedTuple):
    """One input of a layer, which is given by its name."""

    layer: str
    slot: int


class Wiring:
    """The network as it was when this was made. Layers and tensors go by their names."""

    def __init__(self, network: Network) -> None:
        self.network = network
        layers = typed_layers(network.trt, network.definition)
        self._layers = {layer.name: layer for layer in layers}
        self._kinds = {name: layer_kind(layer) for name, layer in self._layers.items()}
        self._inputs: dict[str, list[Edge]] = defaultdict(list)
        self.producers: dict[str, str] = {}
        self.readers: dict[str, list[Edge]] = defaultdict(list)
        self.sources: dict[Edge, str] = {}
        self._of_node: dict[str, list[str]] = defaultdict(list)
        for name, layer in self._layers.items():
            self._of_node[layer.metadata].append(name)
            self.producers.update(dict.fromkeys(self.outputs(name), name))
            for slot in range(layer.num_inputs):
                if (tensor := layer.get_input(slot)) is not None:
                    self._inputs[name].append(edge := Edge(name, slot))
                    self.sources[edge] = tensor.name
                    self.readers[tensor.name].append(edge)

    def kind(self, layer: str) -> str:
        return self._kinds[layer]

    def node(self, layer: str) -> str:
        return self._layers[layer].metadata

    def setting(self, layer: str, name: str) -> Any:
        return read_setting(self._layers[layer], name)

    def shapes(self, layer: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the layer's first input, and of its first output."""
        found, shape_of = self._layers[layer], self.network.inferred_shape
        return shape_of(found.get_input(0)), shape_of(found.get_output(0))

    def dtype(self, layer: str) -> torch.dtype:
        return TORCH_DTYPES[self._layers[layer].get_output(0).dtype.name]

    def inputs(self, layer: str) -> list[Edge]:
        return list(self._inputs[layer])

    def outputs(self, layer: str) -> list[str]:
        found = self._layers[layer]
        return [found.get_output(index).name for index in range(found.num_outputs)]

    def layers_of(self, nodes: frozenset[str] | None, *kinds: str) -> Iterator[str]:
        """The layers of these kinds that some nodes became, or with None, in the whole network."""
        for node in sorted(self._of_node if nodes is None else nodes):
            yield from (layer for layer in self._of_node[node] if self.kind(layer) in kinds)

    def splice(self, edge: Edge, change: Callable[[Tensor], Tensor]) -> None:
        """Make a layer read ``change`` of its input. The new layers belong to its node."""
        layer: Any = self._layers[edge.layer]
        source = layer.get_input(edge.slot)
        self.network.node_name = layer.metadata
        changed = change(Tensor(self.network, TORCH_DTYPES[source.dtype.name], source))
        layer.set_input(edge.slot, changed.trt)
