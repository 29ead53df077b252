"""Which loops and conditionals each layer is inside. As in TensorRT, data flow alone decides."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from compiler.device.layers import layer_kind
from compiler.runtime.emulator.layer_step import EmulatorError, require

LOOP_LAYERS = ("TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT")
CONDITIONAL_LAYERS = ("CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT")
ENTRIES = ("RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT")
EXITS = ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")


@dataclass(frozen=True, eq=False)
class Wired:
    """A layer, with the names of the tensors that it reads and writes."""

    layer: Any
    kind: str
    inputs: tuple[str | None, ...]
    outputs: tuple[str, ...]

    @staticmethod
    def of(layer: Any) -> "Wired":
        inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
        return Wired(
            layer,
            layer_kind(layer),
            tuple(None if tensor is None else tensor.name for tensor in inputs),
            tuple(layer.get_output(index).name for index in range(layer.num_outputs)),
        )

    def __str__(self) -> str:
        origin = f" ({self.layer.metadata})" if self.layer.metadata else ""
        return f"{self.kind} layer {self.layer.name!r}{origin}"

    def source(self, index: int) -> str:
        name = self.inputs[index] if index < len(self.inputs) else None
        if name is None:
            raise EmulatorError(f"{self}: input {index} is not set")
        return name


@dataclass(eq=False)
class Construct:
    """A loop or a conditional: its boundary layers."""

    name: str
    boundary: list[Wired] = field(default_factory=list)

    @property
    def is_loop(self) -> bool:
        return self.boundary[0].kind in LOOP_LAYERS

    def layers(self, *kinds: str) -> list[Wired]:
        return [node for node in self.boundary if node.kind in kinds]


Scope = frozenset[Construct]
OUTSIDE: Scope = frozenset()


class Scopes:
    """Of the layers that some tensors, or an assertion, depend on."""

    def __init__(self, nodes: Sequence[Wired], wanted: Iterable[str]) -> None:
        self.producers = {name: node for node in nodes for name in node.outputs}
        self.construct_of = _constructs(nodes)
        needed = self._needed(nodes, wanted)
        self.nodes = [node for node in nodes if node in needed]
        for construct in set(self.construct_of.values()):
            construct.boundary[:] = [node for node in construct.boundary if node in needed]
        self._of_tensor: dict[str | None, Scope] = defaultdict(frozenset)
        self._around: dict[Construct, Scope] = defaultdict(frozenset)
        while self.construct_of and self._spread():
            pass
        for construct, around in list(self._around.items()):
            tangled = [other.name for other in around if construct in self._around[other]]
            require(not tangled, f"{construct.name} and {tangled[:1]} are not cleanly nested")

    def is_inside(self, tensor: str | None, construct: Construct) -> bool:
        return construct in self._of_tensor[tensor]

    def of(self, tensor: str) -> Scope:
        return self._of_tensor[tensor]

    def _needed(self, nodes: Sequence[Wired], wanted: Iterable[str]) -> set[Wired]:
        pending = [self.producers[name] for name in wanted if name in self.producers]
        pending += [node for node in nodes if node.kind == "ASSERTION"]
        needed: set[Wired] = set()
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += [self.producers[name] for name in node.inputs if name in self.producers]
                if node in self.construct_of:
                    pending += self.construct_of[node].layers("TRIP_LIMIT", "CONDITION")
        return needed

    def _spread(self) -> bool:
        """One round over the layers. Gives whether any scope grew."""
        grew = False
        for node in self.nodes:
            scope = OUTSIDE.union(*(self._of_tensor[name] for name in node.inputs))
            if construct := self.construct_of.get(node):
                around = self._around[construct] | (scope - {construct})
                grew |= around != self._around[construct]
                self._around[construct] = around
                scope = around | {construct} if node.kind in ENTRIES else around
            for name in node.outputs:
                grew |= scope != self._of_tensor[name]
                self._of_tensor[name] = scope
        return grew


def _constructs(nodes: Iterable[Wired]) -> dict[Wired, Construct]:
    by_name: dict[str, Construct] = {}
    found = {}
    for node in (node for node in nodes if node.kind in (*LOOP_LAYERS, *CONDITIONAL_LAYERS)):
        name = (node.layer.loop if node.kind in LOOP_LAYERS else node.layer.conditional).name
        found[node] = by_name.setdefault(name, Construct(name))
        found[node].boundary.append(node)
    return found
