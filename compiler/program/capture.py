"""From a program back to a snapshot. A node that has not changed keeps its record."""

from operator import is_not
from typing import Any

import torch
from torch import fx

from compiler.graph.snapshot import Argument, Named, Node, NodeKind, Ref, Snapshot, referenced
from compiler.program.fakes import value_of
from compiler.program.ops import op_name
from compiler.program.program import Body, Program, origin_of

NAMED_KINDS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "format"}


class SnapshotRecorder:
    """Takes the snapshots of one program as passes change it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._last: tuple[Node, ...] = ()
        self._records: dict[fx.Node, tuple[tuple[Any, ...], Node]] = {}
        for node in program.graph.nodes:
            stored = node.meta.get("stored")
            if stored and stored.kind == _kind(node):
                self._records[node] = (_state(node), stored)

    def capture(self, name: str) -> Snapshot:
        """Snapshots between which nothing changed share one tuple of nodes."""
        nodes = tuple([self._record(node) for node in self.program.graph.nodes])
        if len(nodes) != len(self._last) or any(map(is_not, nodes, self._last)):
            self._last = nodes
        return Snapshot(name, self._last)

    def _record(self, node: fx.Node) -> Node:
        known = self._records.get(node)
        if known and _is_still(node, known[0]):
            return known[1]
        record = describe(node)
        if known and _equivalent(record, known[1]):
            record = known[1]
        self._records[node] = (_state(node), record)
        return record


def describe(node: fx.Node) -> Node:
    kind, value, note = _kind(node), value_of(node.meta.get("val")), node.meta.get("note", "")
    if kind not in ("op", "output"):
        stored, made_op = node.meta.get("stored"), "input" if kind == "input" else "constant"
        op, args = (stored.op, stored.args) if stored else (made_op, ())
        return Node(node.name, kind, op, args, (), (), value, origin_of(node), note)
    args = tuple(map(plain_argument, node.args))
    kwargs = tuple((key, plain_argument(argument)) for key, argument in node.kwargs.items())
    inputs = referenced([*args, *(argument for _, argument in kwargs)])
    return Node(
        node.name, kind, op_name(node.target), args, kwargs, inputs, value, origin_of(node), note
    )


def plain_argument(argument: Any) -> Argument:
    if isinstance(argument, fx.Node):
        return Ref(argument.name)
    if isinstance(argument, list | tuple):
        return tuple(map(plain_argument, argument))
    if argument is None or isinstance(argument, bool | int | float | str):
        return argument
    if isinstance(argument, Body):
        return argument.snapshot
    if kind := NAMED_KINDS.get(type(argument)):
        return Named(kind, str(argument).removeprefix("torch."))
    if isinstance(argument, torch.device | complex):
        return Named(type(argument).__name__, str(argument))
    if callable(argument):
        return Named("op", op_name(argument))
    raise TypeError(f"a node cannot take a {type(argument).__name__} as an argument")


def _kind(node: fx.Node) -> NodeKind:
    if node.op == "placeholder":
        return "state" if "weight" in node.meta else "input"
    if node.op == "get_attr":
        return "weight"
    return "output" if node.op == "output" else "op"


def _state(node: fx.Node) -> tuple[Any, ...]:
    """Objects that fx and passes replace, and never alter, whenever the node changes."""
    get = node.meta.get
    return node.name, node.target, node.args, node.kwargs, get("val"), get("origin"), get("note")


def _is_still(node: fx.Node, state: tuple[Any, ...]) -> bool:
    # Written out, since it runs for every node after every pass.
    name, target, args, kwargs, fake, origin, note = state
    get = node.meta.get
    return (
        node.args is args
        and node.kwargs is kwargs
        and node.name is name
        and node.target is target
        and get("val") is fake
        and get("origin") is origin
        and get("note") is note
    )


def _equivalent(new: Node, old: Node) -> bool:
    """True when a node merely had an input replaced by one of the same name."""
    same_value = (
        new.value.without_strides == old.value.without_strides and new.value.kind != "tuple"
    )
    return same_value and new._replace(value=old.value) == old and repr(new.args) == repr(old.args)
