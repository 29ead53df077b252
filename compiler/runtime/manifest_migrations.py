"""Earlier formats of a built folder's manifest. Each migration uses none of today's types."""

from typing import Any

from compiler.base.formats import Record


def key_every_field(manifest: Record) -> Record:
    """From format 1, whose nodes, values, origins and ranges were rows, to format 2."""
    ranges = {
        name: {"min": least, "opt": usual, "max": most}
        for name, (least, usual, most) in manifest["ranges"].items()
    }
    signature = {"guards": [], "merged": [], **manifest["signature"]}
    graph = _graph(manifest["graph"])
    return {**manifest, "signature": signature, "ranges": ranges, "graph": graph}


def _graph(tables: Record) -> Record:
    nodes = [_node(tables["nodes"][number], tables) for number in tables["graphs"][0]]
    return {"name": tables["name"], "nodes": nodes}


def _node(row: list[Any], tables: Record) -> Record:
    name, kind, op, args, kwargs, inputs, value_number, sources, place_number, note = row
    return {
        "name": name,
        "kind": kind,
        "op": op,
        "args": _argument(args),
        "kwargs": {key: _argument(item) for key, item in kwargs},
        "inputs": inputs,
        "value": _value(tables["values"][value_number]),
        "origin": _origin(sources, tables["places"][place_number]),
        "note": note,
    }


def _value(row: list[Any]) -> Record:
    kind, dtype, shape, expression, items, strides = row
    return {
        "kind": kind,
        "dtype": dtype,
        "shape": shape,
        "expression": expression,
        "items": [_value(item) for item in items],
        "strides": strides,
    }


def _origin(sources: list[str], place: list[Any]) -> Record:
    ops, modules, stack, made_by = place
    return {
        "nodes": sources,
        "ops": ops,
        "modules": [{"path": path, "class": kind} for path, kind in modules],
        "stack": stack,
        "made_by": made_by,
    }


def _argument(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_argument(item) for item in argument]
    if isinstance(argument, dict) and "graph" in argument:
        return {"graph": _graph(argument["graph"])}
    return argument
