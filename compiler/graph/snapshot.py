"""Snapshots: the frozen, plain-data graphs that every view and every decision is made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple, TypeAlias

from compiler.graph.origin import AUTOCAST, NO_ORIGIN, Origin
from compiler.graph.values import NO_VALUE, Value

GETITEM = "operator.getitem"
ENGINE_NAMESPACE = "engine"


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument that is another node's result."""

    name: str

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Ref, (self.name,)  # a dataclass's own way is several times slower


@dataclass(frozen=True, slots=True)
class Named:
    """An argument that torch holds as an object: a dtype, device, layout, format, op or complex."""

    kind: str
    text: str


Argument: TypeAlias = (
    "bool | int | float | str | Ref | Named | Snapshot | tuple[Argument, ...] | None"
)
NodeKind: TypeAlias = Literal["input", "weight", "state", "op", "output"]


class Node(NamedTuple):
    """One node. A ``state`` is a buffer that the model writes; a ``weight`` never changes.

    The output node lists the model's results in ``args``. Its ``kwargs`` pair each input or state
    that the model writes with the value that it holds afterwards, or with its writes to parts of
    it, in the form that ``compiler.program.writes`` describes.
    """

    name: str
    kind: NodeKind
    op: str
    args: tuple[Argument, ...] = ()
    kwargs: tuple[tuple[str, Argument], ...] = ()
    inputs: tuple[str, ...] = ()
    """The nodes that the arguments refer to, each once."""
    value: Value = NO_VALUE
    origin: Origin = NO_ORIGIN
    note: str = ""
    """A remark by a pass, such as the autocast rule that chose the node's precision."""

    @property
    def short_op(self) -> str:
        return short_op(self.op)

    @property
    def is_inserted_cast(self) -> bool:
        """Whether it is a cast that autocast put in, rather than one of the model's own."""
        return self.kind == "op" and self.origin.made_by == AUTOCAST

    @property
    def is_engine_call(self) -> bool:
        return self.op.startswith(f"{ENGINE_NAMESPACE}.")

    @property
    def holds_bodies(self) -> bool:
        """Whether its op takes graphs. Far quicker than asking each node for its bodies."""
        return self.op.startswith("higher_order.")

    @property
    def bodies(self) -> list[Snapshot]:
        """The graphs that the node holds, such as the branches of a ``cond``."""
        return [leaf for leaf in leaves(self.args) if isinstance(leaf, Snapshot)]

    @property
    def call(self) -> str:
        """The op and its arguments, as Python would write them."""
        keywords = (f"{key}={argument_text(value)}" for key, value in self.kwargs)
        return f"{self.op}({', '.join([*map(argument_text, self.args), *keywords])})"


@dataclass(frozen=True)
class Snapshot:
    """A graph in execution order, ending with its output node."""

    name: str
    nodes: tuple[Node, ...]

    def __hash__(self) -> int:
        return hash((self.name, len(self.nodes)))

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def __getstate__(self) -> dict[str, object]:
        return {"name": self.name, "nodes": self.nodes}  # without the cached indexes

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def ops(self) -> tuple[Node, ...]:
        """The operator nodes: no inputs, weights or output."""
        return tuple([node for node in self.nodes if node.kind == "op"])

    @cached_property
    def holders(self) -> tuple[Node, ...]:
        """The operator nodes that may hold graphs."""
        return tuple([node for node in self.ops if node.holds_bodies])

    @cached_property
    def users(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for name in node.inputs:
                users[name].append(node.name)
        return users

    @property
    def output(self) -> Node:
        return self.nodes[-1]


@cache
def short_op(op: str) -> str:
    """``aten.relu.default`` as ``relu``."""
    parts = op.split(".")
    return parts[1] if len(parts) > 1 else op


def engine_op(block_name: str) -> str:
    """The op of the node that runs a block's engine."""
    return f"{ENGINE_NAMESPACE}.{block_name}"


def leaves(arguments: Iterable[Argument]) -> Iterator[Argument]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from leaves(argument)
        else:
            yield argument


def referenced(arguments: Iterable[Argument]) -> tuple[str, ...]:
    return tuple({leaf.name: None for leaf in leaves(arguments) if isinstance(leaf, Ref)})


def output_node(
    results: Iterable[Argument], writes: Iterable[tuple[str, Argument]] = (), name: str = "output"
) -> Node:
    args, kwargs = tuple(results), tuple(writes)
    inputs = referenced([*args, *(value for _, value in kwargs)])
    return Node(name, "output", "output", args, kwargs, inputs)


def argument_text(argument: Argument) -> str:
    if isinstance(argument, tuple):
        return f"[{', '.join(map(argument_text, argument))}]"
    if isinstance(argument, Ref):
        return argument.name
    if isinstance(argument, Snapshot):
        return f"<graph {argument.name}>"
    return argument.text if isinstance(argument, Named) else repr(argument)
