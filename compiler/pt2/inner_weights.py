"""The tensors within a weight of a tensor subclass, as weights of their own.

Export records what such a class does to ops as plain ops on its inner tensors. So the class itself
is not needed, and a quantized weight is seen for what it is: integers and scales.
"""

from collections.abc import Mapping
from typing import NamedTuple

from compiler.graph.snapshot import Argument, Node, Ref, Snapshot
from compiler.graph.values import Value

ACCESS = "export.access_subclass_inner_tensor.default"


class InnerWeight(NamedTuple):
    wrapper: str
    """The path in the model of the weight that holds it."""
    attributes: tuple[str, ...]
    value: Value

    @property
    def path(self) -> str:
        return ".".join((self.wrapper, *self.attributes))


def with_inner_weights(snapshot: Snapshot) -> tuple[Snapshot, dict[str, InnerWeight]]:
    """The graph with a weight in place of each access, and those weights by their paths."""
    inner: dict[str, InnerWeight] = {}
    names: dict[str, str] = {}
    taken, nodes = {node.name for node in snapshot.nodes}, dict[str, Node]()
    for stored in snapshot.nodes:
        node = _with_inputs_renamed(stored, names)
        if node.op == ACCESS and (source := nodes[node.inputs[0]]).kind == "weight":
            outer = inner.get(source.name) or InnerWeight(str(source.args[0]), (), source.value)
            attribute = str(node.args[1])
            name = f"{source.name}_{attribute}"
            name = names[node.name] = node.name if name in taken else name
            taken.add(name)
            inner[name] = InnerWeight(outer.wrapper, (*outer.attributes, attribute), node.value)
            node = Node(name, "weight", source.op, (inner[name].path,), value=node.value)
        nodes[node.name] = node
    if not inner:
        return snapshot, {}
    opened = {node.inputs[0] for node in snapshot.ops if node.op == ACCESS}
    unread = {names.get(name, name) for name in opened}
    unread -= {name for node in nodes.values() for name in node.inputs}
    kept = tuple(node for node in nodes.values() if node.name not in unread)
    return Snapshot(snapshot.name, kept), {part.path: part for part in inner.values()}


def _with_inputs_renamed(node: Node, names: Mapping[str, str]) -> Node:
    def renamed(argument: Argument) -> Argument:
        if isinstance(argument, tuple):
            return tuple(map(renamed, argument))
        is_renamed = isinstance(argument, Ref) and argument.name in names
        return Ref(names[argument.name]) if is_renamed else argument  # type: ignore[union-attr]

    if names.keys().isdisjoint(node.inputs):
        return node
    return node._replace(
        args=tuple(map(renamed, node.args)),
        kwargs=tuple((key, renamed(value)) for key, value in node.kwargs),
        inputs=tuple(names.get(name, name) for name in node.inputs),
    )
