"""Snapshots and lowered models as compact JSON data. What stages or nodes share is stored once.

Fields are stored by position, so only the code that wrote the data may read it. That suits the
cache, whose keys hold the code's digest. What must outlive a release goes through ``keyed``.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from compiler.graph.lowered import LoweredModel, Reason, Stage, Verdict
from compiler.graph.origin import Origin
from compiler.graph.snapshot import Argument, Named, Node, Ref, Snapshot
from compiler.graph.symbols import Symbol
from compiler.graph.values import Value


class _Table:
    """Numbers things in the order in which they are first seen."""

    def __init__(
        self, encode: Callable[[Any], Any], key: Callable[[Any], Hashable] = lambda x: x
    ) -> None:
        self.rows: list[Any] = []
        self._numbers: dict[Hashable, int] = {}
        self._encode, self._key = encode, key

    def __call__(self, item: Any) -> int:
        key = self._key(item)
        if key not in self._numbers:
            row = self._encode(item)
            self._numbers[key] = len(self.rows)
            self.rows.append(row)
        return self._numbers[key]


class _Encoder:
    def __init__(self) -> None:
        self.values = _Table(lambda value: value)
        self.places = _Table(lambda place: place)
        self.nodes = _Table(self._node, id)
        self.graphs = _Table(lambda nodes: [self.nodes(node) for node in nodes], id)

    def tables(self) -> dict[str, Any]:
        return {name: table.rows for name, table in vars(self).items()}

    def _node(self, node: Node) -> list[Any]:
        origin = node.origin
        place = self.places((origin.ops, origin.modules, origin.stack, origin.made_by))
        arguments = [encode_argument(part, encode_snapshot) for part in (node.args, node.kwargs)]
        value = self.values(node.value)
        return [*node[:3], *arguments, node.inputs, value, origin.nodes, place, node.note]


def encode_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    encoder = _Encoder()
    encoder.graphs(snapshot.nodes)
    return {"name": snapshot.name, **encoder.tables()}


def decode_snapshot(data: Any) -> Snapshot:
    return Snapshot(data["name"], _decode_graphs(data)[0])


def encode_lowering(lowering: LoweredModel) -> dict[str, Any]:
    encoder, verdicts = _Encoder(), _Table(lambda verdict: verdict)
    stages = [[s.name, encoder.graphs(s.snapshot.nodes), *s[2:]] for s in lowering.stages]
    judged = {name: verdicts(verdict) for name, verdict in lowering.verdicts.items()}
    details = {name: getattr(lowering, name) for name in ("library", "warnings", "symbols")}
    return {
        "stages": stages,
        "judged": judged,
        "verdicts": verdicts.rows,
        **details,
        **encoder.tables(),
    }


def decode_lowering(data: Any) -> LoweredModel:
    graphs = _decode_graphs(data)
    stages = (Stage(name, Snapshot(name, graphs[n]), *rest) for name, n, *rest in data["stages"])
    verdicts = [Verdict(reason and Reason(*reason), *rest) for reason, *rest in data["verdicts"]]
    judged = {name: verdicts[number] for name, number in data["judged"].items()}
    symbols = tuple(map(_decode_symbol, data["symbols"]))
    return LoweredModel(tuple(stages), judged, data["library"], tuple(data["warnings"]), symbols)


def _decode_symbol(row: Any) -> Symbol:
    *fields, guards, places, partners = row
    return Symbol._make([*fields, tuple(guards), tuple(map(tuple, places)), tuple(partners)])


def _decode_graphs(data: Any) -> list[tuple[Node, ...]]:
    values = [_decode_value(row) for row in data["values"]]
    places = [(tuple(ops), tuple(map(tuple, path)), *rest) for ops, path, *rest in data["places"]]
    nodes = [
        Node(
            name,
            kind,
            op,
            _decode_arguments(args, decode_snapshot),
            _decode_arguments(kwargs, decode_snapshot),
            tuple(inputs),
            values[value],
            Origin(tuple(sources), *places[place]),
            note,
        )
        for name, kind, op, args, kwargs, inputs, value, sources, place, note in data["nodes"]
    ]
    return [tuple([nodes[number] for number in graph]) for graph in data["graphs"]]


def _decode_value(row: Any) -> Value:
    kind, dtype, shape, expression, items, strides = row
    parts = tuple(map(_decode_value, items))
    return Value(kind, dtype, tuple(shape), expression, parts, tuple(strides))


def encode_argument(argument: Argument, encode_body: Callable[[Snapshot], Any]) -> Any:
    """Built folders hold this form too, so a change to it needs a new format of manifest."""
    if isinstance(argument, tuple):
        return [encode_argument(item, encode_body) for item in argument]
    if isinstance(argument, Ref):
        return {"ref": argument.name}
    if isinstance(argument, Named):
        return {argument.kind: argument.text}
    if isinstance(argument, Snapshot):
        return {"graph": encode_body(argument)}
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": repr(argument)}
    return argument


def _decode_arguments(rows: list[Any], decode_body: Callable[[Any], Snapshot]) -> tuple[Any, ...]:
    return tuple([decode_argument(row, decode_body) for row in rows])


def decode_argument(row: Any, decode_body: Callable[[Any], Snapshot]) -> Argument:
    if type(row) is list:
        return _decode_arguments(row, decode_body)
    if type(row) is not dict:
        return row
    [(kind, content)] = row.items()
    if kind == "ref":
        return Ref(content)
    if kind == "graph":
        return decode_body(content)
    return float(content) if kind == "float" else Named(kind, content)
