"""All that decides what an engine is: a block's nodes, their weights, and the shape profile."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import fx

from compiler.base.cache import digest
from compiler.base.errors import CheckFailed
from compiler.convert.driver import convert_block
from compiler.convert.network import Network
from compiler.device.gpus import allows_tf32, target_gpu
from compiler.device.library import Library
from compiler.engine.volumes import check_volumes
from compiler.graph.bodies import bodies_within, inner_ops
from compiler.graph.edits.traits import numbered_symbols
from compiler.graph.ranges import Range, Ranges, axis_range, range_of
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot
from compiler.graph.subgraph import Boundary, boundary_of
from compiler.program.weights import Weight
from compiler.protocol.results import Port
from compiler.pt2.guards import tensor_sizes


@dataclass(frozen=True, eq=False)
class EngineSpec:
    name: str
    names: tuple[str, ...]
    """The block's nodes, in execution order."""
    snapshot: Snapshot
    nodes: Mapping[str, fx.Node]
    ranges: Ranges
    library: Library
    converter_code: str
    """A digest of the converters' code, users' own included."""
    other_builder: "Callable[[EngineSpec], memoryview] | None" = field(default=None, kw_only=True)
    """Builds in the place of our converters, when the target is another compiler."""
    barriers: Collection[str] = field(default=(), kw_only=True)
    """The nodes that a barrier to fusion follows. Those of other blocks are ignored."""
    shape_profiles: tuple[Ranges, ...] = field(default=(), kw_only=True)

    @cached_property
    def boundary(self) -> Boundary:
        return boundary_of(self.snapshot, self.names)

    @cached_property
    def layer_names(self) -> tuple[str, ...]:
        """The nodes that its layers are named after: the block's, then those in their bodies."""
        inner = (node.name for name in self.names for node in inner_ops(self.snapshot[name]))
        return (*self.names, *inner)

    @property
    def weights(self) -> list[Weight]:
        _, names, _ = self.boundary
        return [self.nodes[name].meta["weight"] for name in names]

    def network(self) -> Network:
        inputs, _, outputs = self.boundary
        check_volumes(self.library, self.snapshot, (*inputs, *self.names), self.ranges)
        groups = ([self.nodes[name] for name in names] for names in (self.names, inputs, outputs))
        network = convert_block(self.library, *groups, barriers=self.barriers, ranges=self.ranges)
        self._name_dimensions(network)
        return network

    def _name_dimensions(self, network: Network) -> None:
        """TensorRT takes axes of one name to be equal, and then need not allow for broadcasting."""
        numbers: dict[str, int] = {}
        for index, name in enumerate(self.boundary.inputs):
            for axis, size in enumerate(self.snapshot[name].value.shape):
                if isinstance(size, str):
                    label = f"size{numbers.setdefault(size, len(numbers))}"
                    network.definition.get_input(index).set_dimension_name(axis, label)

    @cached_property
    def variants(self) -> list["EngineSpec"]:
        """It, then itself with the ranges of each shape profile that narrows one of its inputs."""
        distinct: dict[str, EngineSpec] = {}
        for spec in (self, *(replace(self, ranges=ranges) for ranges in self.shape_profiles)):
            distinct.setdefault(repr(list(map(spec.profile, self.boundary.inputs))), spec)
        return list(distinct.values())

    def profile(self, name: str) -> list[Range]:
        """The range of each axis of a tensor, or of the value of a symbolic int."""
        value = self.snapshot[name].value
        if value.kind in ("none", "tuple"):
            raise CheckFailed(
                f"{name} crosses into or out of {self.name}, but has no dtype or shape. The pass "
                "that made it must give it meta['val'], as Program.call does."
            )
        if value.kind != "int":
            return [axis_range(size, self.ranges) for size in value.shape]
        is_an_axis = value.expression in self._axes
        return [(axis_range if is_an_axis else range_of)(value.expression, self.ranges)]

    @cached_property
    def _axes(self) -> set[str]:
        return tensor_sizes(self.snapshot)

    def port(self, name: str) -> Port:
        def described(spans: list[Range]) -> str:
            return ", ".join(
                f"{word} {[*shape]}" for word, shape in zip(Range._fields, zip(*spans))
            )

        profiles = [variant.profile(name) for variant in self.variants]
        is_dynamic = any(span.min != span.max for span in profiles[0])
        text = "; ".join(map(described, profiles)) if is_dynamic else ""
        return Port(name, str(self.snapshot[name].value), text)

    @cached_property
    def key(self) -> str:
        """Equal for blocks that give the same engine, whatever they and their nodes are called."""
        inputs, weights, outputs = self.boundary
        number = {name: index for index, name in enumerate((*inputs, *weights, *self.names))}

        records = [self.snapshot[name] for name in self.names]
        bodies = (body for node in records for body in bodies_within(node))
        in_bodies = [node.value for body in bodies for node in body.nodes]
        return digest(
            [self._call(node, number) for node in records],
            numbered_symbols([*(self.snapshot[name].value for name in number), *in_bodies]),
            [variant.profile(name) for variant in self.variants for name in inputs],
            [weight.digest for weight in self.weights],
            [number[name] for name in outputs],
            (self.converter_code, self.library.title, target_gpu(), allows_tf32()),
        )

    def _call(self, node: Node, number: Mapping[str, int]) -> Any:
        """What a node does, with a number in the place of each name."""

        def wired(argument: Argument) -> Any:
            if isinstance(argument, tuple):
                return tuple(map(wired, argument))
            if isinstance(argument, Snapshot):
                inner = {part.name: index for index, part in enumerate(argument.nodes)}
                return [self._call(part, inner) for part in argument.nodes]
            return {"node": number[argument.name]} if isinstance(argument, Ref) else argument

        return node.op, wired(node.args), wired(node.kwargs), node.name in self.barriers
