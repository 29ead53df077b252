"""Torch-TensorRT's graphs as snapshots, with each node traced back to the exported one."""

import operator
from typing import Any

import torch
from torch import fx

from compiler.graph.origin import NO_ORIGIN, Origin
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot, output_node, referenced
from compiler.program.capture import plain_argument
from compiler.program.fakes import value_of
from compiler.program.ops import base_name, op_name
from compiler.targets.torchtrt.package import appended_writes, lifted_buffer

CACHE_WRITES = ("slice_scatter", "index_copy")


class Recorder:
    """Takes one snapshot after another. A node that did not change keeps its record."""

    def __init__(self, exported: Snapshot) -> None:
        self.exported = self.last = exported
        self.appended: list[str] = []

    def capture(self, module: fx.GraphModule, name: str) -> Snapshot:
        self.appended = appended_writes(module) or self.appended  # a pass may drop the record
        nodes = []
        for node in _Reader(module, self, name).nodes():
            old = self.last.by_name.get(node.name)
            nodes.append(old if old and _is_unchanged(old, node) else node)
        unchanged = len(nodes) == len(self.last.nodes) and all(
            map(operator.is_, nodes, self.last.nodes)
        )
        self.last = Snapshot(name, self.last.nodes if unchanged else tuple(nodes))
        return self.last


def attribute(module: fx.GraphModule, node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(module)


class _Reader:
    def __init__(self, module: fx.GraphModule, recorder: Recorder, stage: str) -> None:
        self.module, self.recorder, self.stage = module, recorder, stage
        self.origins: dict[fx.Node, Origin] = {}

    def nodes(self) -> list[Node]:
        return [record for node in self.module.graph.nodes if (record := self._record(node))]

    def _record(self, node: fx.Node) -> Node | None:
        exported = self.recorder.exported.by_name.get(node.name)
        if path := lifted_buffer(node):
            return Node(node.name, "state", "buffer", (path,), value=value_of(node.meta["val"]))
        if node.op == "placeholder":  # before decomposition, weights are placeholders too
            is_source = exported and exported.kind != "op"
            return (
                exported
                if is_source
                else Node(node.name, "input", "input", value=value_of(node.meta.get("val")))
            )
        if node.op == "get_attr":
            content = attribute(self.module, node)
            is_tensor = isinstance(content, torch.Tensor)
            return (
                Node(node.name, "weight", "parameter", (str(node.target),), value=value_of(content))
                if is_tensor
                else None
            )
        if node.op == "output":
            return self._output(node)
        return self._call(node) if node.op == "call_function" else None  # else: export's guards

    def _output(self, node: fx.Node) -> Node:
        """The results, and the new value of each buffer that became an input."""
        results = list(node.args[0] if isinstance(node.args[0], tuple | list) else node.args)
        count = len(results) - len(self.recorder.appended)
        appended = dict(zip(self.recorder.appended, results[count:]))
        writes = [
            (state.name, self._argument(value))
            for state in self.module.graph.nodes
            if (path := lifted_buffer(state)) and (value := appended.get(path) or _scatter(state))
        ]
        return output_node(map(self._argument, results[:count]), writes, node.name)

    def _call(self, node: fx.Node) -> Node:
        args = tuple(map(self._argument, node.args))
        kwargs = tuple((key, self._argument(value)) for key, value in node.kwargs.items())
        inputs = referenced([*args, *(value for _, value in kwargs)])
        origin = self.origins[node] = self._origin(node)
        value = value_of(node.meta.get("val"))
        return Node(node.name, "op", op_name(node.target), args, kwargs, inputs, value, origin)

    def _argument(self, argument: Any) -> Argument:
        if isinstance(argument, list | tuple):
            return tuple(map(self._argument, argument))
        if not isinstance(argument, fx.Node):
            return plain_argument(argument)
        content = attribute(self.module, argument) if argument.op == "get_attr" else None
        if isinstance(content, fx.GraphModule):
            inner = _Reader(content, Recorder(Snapshot("", ())), self.stage)
            return Snapshot(argument.name, tuple(inner.nodes()))
        return Ref(argument.name)

    def _origin(self, node: fx.Node) -> Origin:
        """By torch's record of retracing; else by name; else from the node that it reads."""
        exported, last = self.recorder.exported, self.recorder.last
        if (name := first_name(node)) in exported and exported[name].kind == "op":
            is_same = exported[name].op == op_name(node.target)
            return exported[name].origin._replace(made_by="" if is_same else self.stage)
        if node.name in last:
            return last[node.name].origin
        near = next(
            (self.origins[source] for source in node.all_input_nodes if source in self.origins),
            NO_ORIGIN,
        )
        return near._replace(ops=(), made_by=self.stage)


def _scatter(cache: fx.Node) -> fx.Node | None:
    """The node by which an engine updates a cache in place."""
    return next((user for user in cache.users if base_name(user.target) in CACHE_WRITES), None)


def first_name(node: fx.Node) -> str:
    """The name that the node had before torch copied or retraced it; empty if it never did."""
    name, sources = "", node.meta.get("from_node")
    while sources:
        name, sources = sources[0].name, sources[0].from_node
    return name


def _is_unchanged(old: Node, new: Node) -> bool:
    """Whether it is the same call with the same result, whatever its origin, note and strides."""
    same_call = new._replace(value=old.value, origin=old.origin, note=old.note) == old
    return same_call and str(old.value) == str(new.value)
