"""A graph with the nodes of its branches and loops among its own, for drawing. It cannot be run."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from compiler.graph.bodies import FORMS, is_control_flow, operands_of
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node, Ref, Snapshot

KINDS = {"true": "if true", "false": "if false", "test": "loop's test", "body": "each trip"}


class LaidOut(NamedTuple):
    snapshot: Snapshot
    holders: Mapping[str, str]
    """For each node that was in a body, the node of the graph itself that holds it."""


def with_bodies_laid_out(graph: Snapshot) -> LaidOut:
    """A body's nodes come before their holder, which reads their results. Each body is a module."""
    nodes, holders = list[Node](), dict[str, str]()
    for node in graph.nodes:
        *inner, own = _with_inner(node)
        nodes += [*inner, own]
        holders |= {part.name: node.name for part in inner}
    is_sound = len({node.name for node in nodes}) == len(nodes)  # a user's pass may reuse a name
    if not (holders and is_sound):
        return LaidOut(graph, {})
    return LaidOut(Snapshot(graph.name, tuple(nodes)), holders)


def _with_inner(holder: Node) -> Iterator[Node]:
    """The nodes within a node, and then the node."""
    if not is_control_flow(holder):
        yield holder
        return
    results, read = list[str](), set[str]()
    for role, body in zip(FORMS[holder.op].roles, holder.bodies):
        given = operands_of(holder, body).items()
        outer = {name: (x.name,) if isinstance(x, Ref) else () for name, x in given}
        for node in body.ops:
            placed = node._replace(origin=_origin_in(holder, role, node))
            for part in _with_inner(placed):
                yield (rewired := _rewired(part, outer))
                read.update(rewired.inputs)
        results += _rewired(body.output, outer).inputs
    # An operand that a body reads is drawn as going there, but a branch's test is the holder's own.
    test = [holder.args[0].name] if isinstance(holder.args[0], Ref) else []
    unread = (name for name in holder.inputs if name not in read)
    yield holder._replace(inputs=tuple(dict.fromkeys([*test, *unread, *results])))


def _rewired(node: Node, outer: Mapping[str, tuple[str, ...]]) -> Node:
    sources = (source for name in node.inputs for source in outer.get(name, (name,)))
    return node._replace(inputs=tuple(dict.fromkeys(sources)))


def _origin_in(holder: Node, role: str, node: Node) -> Origin:
    path = ".".join(filter(None, (holder.origin.module, holder.name, role)))
    return node.origin._replace(modules=(*holder.origin.modules, (path, KINDS[role])))
