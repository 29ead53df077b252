"""Control flow in a snapshot: the nodes that hold bodies, and the way into those."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot, leaves, referenced
from compiler.graph.values import SizeExpression

COND = "higher_order.cond"
WHILE_LOOP = "higher_order.while_loop"
SCAN = "higher_order.scan"
MAP = "higher_order.map_impl"
ASSOCIATIVE_SCAN = "higher_order.associative_scan"
VMAP = "higher_order.vmap"
"""Ours. It takes a size, a randomness, in_dims, out_dims, a body and the operands."""
HOLDING = "since it holds"
"""The words by which a reason blames a node within a body."""


class Form(NamedTuple):
    """How an op of control flow takes its arguments. The last is a list that every trip shares."""

    arguments: tuple[type, ...]
    roles: tuple[str, ...]
    """A word for each body."""


FORMS = {
    COND: Form((object, Snapshot, Snapshot, tuple), ("true", "false")),
    WHILE_LOOP: Form((Snapshot, Snapshot, tuple, tuple), ("test", "body")),
    SCAN: Form((Snapshot, tuple, tuple, tuple), ("body",)),
    MAP: Form((Snapshot, tuple, tuple), ("body",)),
}


def is_control_flow(node: Node) -> bool:
    """Whether it is a branch or a loop, in the form that torch gives one."""
    if (form := FORMS.get(node.op)) is None or len(node.args) != len(form.arguments):
        return False
    if not all(map(isinstance, node.args, form.arguments)):
        return False
    count = sum(len(argument) for argument in node.args if isinstance(argument, tuple))
    return all(len(inputs_of(body)) == count for body in node.bodies)


def inputs_of(body: Snapshot) -> list[Node]:
    return [node for node in body.nodes if node.kind == "input"]


def operands_of(holder: Node, body: Snapshot) -> dict[str, Argument]:
    """What the holder gives each of the body's inputs. Operands come last among its arguments."""
    names = [node.name for node in inputs_of(body)]
    return dict(zip(reversed(names), reversed(list(leaves(holder.args)))))


def bodies_within(holder: Node) -> Iterator[Snapshot]:
    """A node's bodies, and theirs, to any depth."""
    for body in holder.bodies if holder.holds_bodies else ():
        yield body
        for node in body.ops:
            yield from bodies_within(node)


def inner_ops(holder: Node) -> Iterator[Node]:
    return (node for body in bodies_within(holder) for node in body.ops)


def every_graph(graph: Snapshot) -> Iterator[Snapshot]:
    yield graph
    for node in graph.holders:
        yield from bodies_within(node)


def every_op(graph: Snapshot) -> Iterator[Node]:
    return (node for part in every_graph(graph) for node in part.ops)


def with_inner_ops(nodes: Iterable[Node]) -> Iterator[Node]:
    """In the order in which they finish: each node after those that it holds."""
    for node in nodes:
        for body in node.bodies if node.holds_bodies else ():
            yield from with_inner_ops(body.ops)
        yield node


def fixed_trips(holder: Node, graph: Snapshot) -> int | None:
    """How often a branch or a loop runs a body, unless that depends on data or a dynamic size."""
    if holder.op in (COND, WHILE_LOOP):
        return 1 if holder.op == COND else None
    length = rows_of(holder, graph)
    return length if isinstance(length, int) else None


def rows_of(holder: Node, graph: Snapshot) -> SizeExpression:
    """The length of what a ``scan`` or a ``map`` walks along."""
    first = next(leaves(holder.args[-2:-1]), None)
    shape = graph[first.name].value.shape if isinstance(first, Ref) else ()
    return shape[0] if shape else 0


def held_back_by(holder: Node, inner: Node, reason: Reason) -> Reason:
    """Why a whole branch or loop runs in PyTorch, given why one node in it cannot be converted."""
    if reason.message.startswith(f"All of {inner.name} "):  # it names a node further in
        return reason._replace(message=reason.message.replace(inner.name, holder.name, 1))
    source = inner.origin.source or holder.origin.source
    what = f"{inner.op}, {source.short}" if source else inner.op
    message = f"All of {holder.name} runs in PyTorch, {HOLDING} {inner.name} ({what})."
    return reason._replace(message=f"{message} {reason.message}")


def blames(reason: Reason, inner: Node) -> bool:
    """Whether a reason from ``held_back_by`` names this node."""
    return f"{HOLDING} {inner.name} (" in reason.message


def renamed(graph: Snapshot, names: Mapping[str, str]) -> Snapshot:
    """The graph with some of its nodes under new names."""

    def follow(argument: Argument) -> Argument:
        if isinstance(argument, tuple):
            return tuple(map(follow, argument))
        is_renamed = isinstance(argument, Ref) and argument.name in names
        return Ref(names[argument.name]) if is_renamed else argument  # type: ignore[union-attr]

    def rename(node: Node) -> Node:
        args = tuple(map(follow, node.args))
        kwargs = tuple((key, follow(value)) for key, value in node.kwargs)
        inputs = referenced([*args, *(value for _, value in kwargs)])
        name = names.get(node.name, node.name)
        return node._replace(name=name, args=args, kwargs=kwargs, inputs=inputs)

    return Snapshot(graph.name, tuple(map(rename, graph.nodes))) if names else graph


def claim_name(name: str, taken: set[str]) -> str:
    """``name``, with a number if it is taken. From then on the result is taken."""
    free, number = name, 0
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    taken.add(free)
    return free
