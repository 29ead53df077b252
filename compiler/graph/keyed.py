"""Snapshots as JSON data with a key for every field, for files that later releases must read.

The keys are spelt out, so that renaming or moving a field does not change what is stored.
"""

from typing import Any

from compiler.graph.codec import decode_argument, encode_argument
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Node, Snapshot
from compiler.graph.values import Value


def encode_graph(graph: Snapshot) -> dict[str, Any]:
    return {"name": graph.name, "nodes": [_encode_node(node) for node in graph.nodes]}


def decode_graph(data: Any) -> Snapshot:
    return Snapshot(name=data["name"], nodes=tuple(map(_decode_node, data["nodes"])))


def _encode_node(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "kind": node.kind,
        "op": node.op,
        "args": [encode_argument(item, encode_graph) for item in node.args],
        "kwargs": {key: encode_argument(item, encode_graph) for key, item in node.kwargs},
        "inputs": node.inputs,
        "value": _encode_value(node.value),
        "origin": _encode_origin(node.origin),
        "note": node.note,
    }


def _decode_node(data: Any) -> Node:
    keywords = data["kwargs"].items()
    return Node(
        name=data["name"],
        kind=data["kind"],
        op=data["op"],
        args=tuple(decode_argument(item, decode_graph) for item in data["args"]),
        kwargs=tuple((key, decode_argument(item, decode_graph)) for key, item in keywords),
        inputs=tuple(data["inputs"]),
        value=_decode_value(data["value"]),
        origin=_decode_origin(data["origin"]),
        note=data["note"],
    )


def _encode_value(value: Value) -> dict[str, Any]:
    return {
        "kind": value.kind,
        "dtype": value.dtype,
        "shape": value.shape,
        "expression": value.expression,
        "items": [_encode_value(item) for item in value.items],
        "strides": value.strides,
    }


def _decode_value(data: Any) -> Value:
    return Value(
        kind=data["kind"],
        dtype=data["dtype"],
        shape=tuple(data["shape"]),
        expression=data["expression"],
        items=tuple(map(_decode_value, data["items"])),
        strides=tuple(data["strides"]),
    )


def _encode_origin(origin: Origin) -> dict[str, Any]:
    return {
        "nodes": origin.nodes,
        "ops": origin.ops,
        "modules": [{"path": path, "class": kind} for path, kind in origin.modules],
        "stack": origin.stack,
        "made_by": origin.made_by,
    }


def _decode_origin(data: Any) -> Origin:
    return Origin(
        nodes=tuple(data["nodes"]),
        ops=tuple(data["ops"]),
        modules=tuple((module["path"], module["class"]) for module in data["modules"]),
        stack=data["stack"],
        made_by=data["made_by"],
    )
