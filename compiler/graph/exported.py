"""An exported program as plain data: the graph, its signature, and where its weights are."""

import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from compiler.errors import InputError, first_line
from compiler.graph.archive import Archive
from compiler.graph.expressions import evaluate, symbols_in
from compiler.graph.ranges import Symbol
from compiler.graph.reader import GraphReader, OverLimit, scalar_expression, tensor_value
from compiler.graph.snapshot import Snapshot
from compiler.graph.values import Value

SCHEMA = (8, 20)
"""The newest schema that the reader was written for. Minor versions only add to it."""
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)


class Stored(NamedTuple):
    """Where one weight's bytes are in the archive."""

    member: str
    value: Value
    offset: int
    device: str
    pickled: bool


class Signature(NamedTuple):
    """How the model's arguments and results nest, as torch's tree specs in JSON."""

    inputs: str
    outputs: str
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Exported:
    snapshot: Snapshot
    signature: Signature
    symbols: tuple[Symbol, ...]
    bounds: Mapping[str, tuple[int | None, int | None]]
    """The exported range of every symbol, data-dependent ones too."""
    weights: Mapping[str, Stored]
    """By the weight's path in the model."""
    torch_version: str
    schema: tuple[int, int]

    @property
    def has_weights(self) -> bool:
        return all(stored.device != "meta" for stored in self.weights.values())


@contextmanager
def collector_paused() -> Iterator[None]:
    """Making a graph's many small objects would set the cycle collector off over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_exported(archive: Archive) -> Exported:
    with collector_paused():
        document = archive.read_json(f"models/{archive.program}.json")
        try:
            return _exported(archive, document)
        except (OverLimit, RecursionError) as error:
            detail = str(error) if isinstance(error, OverLimit) else "is nested too deeply"
            raise archive.over_limit(detail) from error
        except MALFORMED as error:
            if (schema := _schema(document)) > SCHEMA:
                raise _too_new(archive, document, schema) from error
            raise archive.damaged(f"its graph is malformed ({first_line(error)})") from error


def _exported(archive: Archive, document: Any) -> Exported:
    if (schema := _schema(document))[0] > SCHEMA[0]:
        raise _too_new(archive, document, schema)
    module = document["graph_module"]
    snapshot = GraphReader(module["graph"]).program(module["signature"])
    bounds = {
        name: (_bound(limits["min_val"]), _bound(limits["max_val"]))
        for name, limits in document.get("range_constraints", {}).items()
    }
    return Exported(
        snapshot=snapshot,
        signature=_signature(module["module_call_graph"][0]["signature"]),
        symbols=_symbols(snapshot, _hints(module["graph"], snapshot), bounds),
        bounds=bounds,
        weights={**_stored(archive, "weights"), **_stored(archive, "constants")},
        torch_version=str(document.get("torch_version", "unknown")),
        schema=schema,
    )


def _schema(document: Any) -> tuple[int, int]:
    try:
        return int(document["schema_version"]["major"]), int(document["schema_version"]["minor"])
    except MALFORMED:
        return 0, 0


def _too_new(archive: Archive, document: Any, schema: tuple[int, int]) -> InputError:
    return InputError(
        f"{archive.path} has schema {schema[0]}.{schema[1]}, from torch "
        f"{document.get('torch_version', 'unknown')}; this trtviz reads schema {SCHEMA[0]}."
        f"{SCHEMA[1]}. Upgrade trtviz, or export the model with torch 2.11 to 2.14."
    )


def _bound(limit: Any) -> int | None:
    return None if limit is None or abs(limit) >= 2**62 else int(limit)


def _signature(stored: Any) -> Signature:
    inputs, outputs = (json.dumps(json.loads(stored[key])[1]) for key in ("in_spec", "out_spec"))
    return Signature(inputs, outputs, tuple(map(str, stored.get("forward_arg_names") or ())))


def _stored(archive: Archive, folder: str) -> dict[str, Stored]:
    index = f"data/{folder}/{archive.program}_{folder}_config.json"
    entries = archive.read_json(index)["config"] if archive.member(index) else {}
    return {
        path: Stored(
            member=f"data/{folder}/{entry['path_name']}",
            value=tensor_value(meta),
            offset=int(meta["storage_offset"]["as_int"]),
            device=str(meta["device"]["type"]),
            pickled=bool(entry["use_pickle"]),
        )
        for path, entry in entries.items()
        if (meta := entry.get("tensor_meta"))
    }


def _hints(graph: Any, snapshot: Snapshot) -> dict[str, int]:
    """The example's value of each size expression in the inputs."""
    sizes = list(graph["sym_int_values"].values())
    for node in snapshot.nodes:
        if node.kind == "input" and node.value.kind == "tensor":
            sizes += graph["tensor_values"][node.name]["sizes"]
    hinted = (size for size in sizes if size.get("as_expr", {}).get("hint"))
    return {scalar_expression(size): int(size["as_expr"]["hint"]["as_int"]) for size in hinted}


def _symbols(
    snapshot: Snapshot, hints: dict[str, int], bounds: Mapping[str, tuple[int | None, int | None]]
) -> tuple[Symbol, ...]:
    labels: dict[str, str] = {}
    for node in (node for node in snapshot.nodes if node.kind == "input"):
        places = {f"{node.name}.{axis}": size for axis, size in enumerate(node.value.shape)}
        for label, size in (places or {node.name: node.value.expression}).items():
            for name in symbols_in(str(size)):
                if labels.get(name, name) == name:
                    labels[name] = label if size == name else name
    return tuple(
        Symbol(name, label, low or 0, high, _example(name, hints))
        for name, label in labels.items()
        for low, high in [bounds.get(name, (None, None))]
    )


def _example(name: str, hints: dict[str, int]) -> int | None:
    """A symbol that appears only in derived sizes is solved for: export keeps those linear."""
    for expression in sorted(hints, key=len):
        if set(symbols_in(expression)) == {name}:
            at_one, at_two = (evaluate(expression, {name: size}) for size in (1, 2))
            if at_two != at_one:
                return int(1 + (hints[expression] - at_one) // (at_two - at_one))
    return None
