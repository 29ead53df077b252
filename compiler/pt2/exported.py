"""An exported program as plain data: the graph, its signature, and where its weights are."""

import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compiler.base.errors import InputError, first_line
from compiler.graph.snapshot import Snapshot
from compiler.graph.symbols import Symbol, with_names
from compiler.graph.values import Value
from compiler.pt2.archive import Archive
from compiler.pt2.dim_names import read_dim_names
from compiler.pt2.empty_sizes import may_be_empty
from compiler.pt2.guards import read_guards
from compiler.pt2.inner_weights import InnerWeight, with_inner_weights
from compiler.pt2.input_paths import InputPaths
from compiler.pt2.partners import with_partners
from compiler.pt2.reader import GraphReader, OverLimit, tensor_value
from compiler.pt2.stored_sizes import (
    NotArithmetic,
    SymbolLimits,
    read_bounds,
    read_symbols,
    replace_code,
)
from compiler.pt2.tree_specs import leaf_count

SCHEMA = (8, 20)
"""The newest schema that the reader was written for. Minor versions only add to it."""
MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    SyntaxError,
    StopIteration,
)
LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


class Stored(NamedTuple):
    """Where one weight's bytes are in the archive."""

    member: str
    value: Value
    offset: int
    device: str
    pickled: bool
    attributes: tuple[str, ...] = ()
    """For a tensor within a pickled tensor subclass, the way to it."""


class Signature(NamedTuple):
    """How the model's arguments and results nest, as torch's tree specs in JSON."""

    inputs: str
    outputs: str
    names: tuple[str, ...]
    guards: tuple[str, ...] = ()
    """What export assumed about the dynamic sizes, beyond their ranges."""
    merged: tuple[tuple[int, int], ...] = ()
    """Pairs of flat inputs that export took for one. Only the example inputs tell."""
    limits: tuple[tuple[str, int, int | None], ...] = ()
    """Each dynamic size with its least and greatest value as exported, so that a refusal can say
    whether another build would help."""
    size_names: tuple[str, ...] = ()
    """The names that the user gave to those sizes, for a refusal to use."""

    def named(self, size_names: tuple[str, ...]) -> "Signature":
        """With the names from that setting too."""
        return self._replace(size_names=(*self.size_names, *size_names))


@dataclass(frozen=True, eq=False)
class Exported:
    snapshot: Snapshot
    signature: Signature
    symbols: tuple[Symbol, ...]
    bounds: SymbolLimits
    """The exported range of every symbol, data-dependent ones too."""
    weights: Mapping[str, Stored]
    """By the weight's path in the model."""
    torch_version: str
    schema: tuple[int, int]
    code: tuple[str, ...] = ()
    """Size expressions that are not arithmetic. Unknown sizes stand in for them."""
    warnings: tuple[str, ...] = ()
    """What the user must know of the file, such as a guard that cannot be read."""
    tuple_fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields of each named tuple in the signature, by the name of its type."""

    @property
    def has_weights(self) -> bool:
        """Exporting a ``vmap`` can leave a constant with no content, which nothing reads."""
        graph = self.snapshot
        unread = {n.args for n in graph.nodes if n.op == "constant" and not graph.users[n.name]}
        return all(x.device != "meta" or (path,) in unread for path, x in self.weights.items())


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
        if (schema := _schema(document))[0] > SCHEMA[0]:
            raise _too_new(archive, document, schema)
        try:
            return _exported(archive, document)
        except (OverLimit, RecursionError) as error:
            detail = str(error) if isinstance(error, OverLimit) else "is nested too deeply"
            raise archive.over_limit(detail) from error
        except (*MALFORMED, InputError) as error:
            if schema > SCHEMA:
                raise _too_new(archive, document, schema) from error
            raise archive.damaged(f"its graph is malformed ({first_line(error)[:200]})") from error


def _exported(archive: Archive, document: Any) -> Exported:
    module, code = document["graph_module"], []
    try:
        snapshot = GraphReader(module["graph"]).program(module["signature"])
    except NotArithmetic:
        code = replace_code(module["graph"])
        snapshot = GraphReader(module["graph"]).program(module["signature"])
    snapshot, inner = with_inner_weights(snapshot)
    bounds = read_bounds(document.get("range_constraints", {}))
    symbols = read_symbols(module["graph"], snapshot, bounds)
    signature, tuple_fields = _signature(module, snapshot), _tuple_fields(module)
    paths = InputPaths(snapshot, signature.inputs, signature.names, tuple_fields)
    guards = read_guards(document.get("guards_code") or (), snapshot, symbols, paths)
    symbols = tuple(
        symbol.guarded_by(guards.read)._replace(
            may_be_empty=may_be_empty(symbol, snapshot, symbols)
        )
        for symbol in with_partners(symbols, snapshot, guards.read)
    )
    limits = tuple((symbol.name, symbol.min, symbol.max) for symbol in symbols)
    names = read_dim_names(archive, symbols)
    return Exported(
        snapshot=snapshot,
        signature=signature._replace(guards=guards.read, limits=limits, size_names=names),
        symbols=with_names(symbols, names),
        bounds=bounds,
        weights=_weights(archive, inner),
        torch_version=str(document.get("torch_version", "unknown")),
        schema=_schema(document),
        code=tuple(code),
        warnings=guards.warnings,
        tuple_fields=tuple_fields,
    )


def _tuple_fields(module: Any) -> dict[str, tuple[str, ...]]:
    with suppress(*MALFORMED):
        stored = module["treespec_namedtuple_fields"]
        return {name: tuple(map(str, entry["field_names"])) for name, entry in stored.items()}
    return {}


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


def _signature(module: Any, snapshot: Snapshot) -> Signature:
    """As stored, if that fits the graph; else flat, since the graph is of use all the same."""
    names = tuple(node.name for node in snapshot.nodes if node.kind == "input")
    counts = len(names), len(snapshot.output.args)
    with suppress(*MALFORMED):
        stored = module["module_call_graph"][0]["signature"]
        inputs, outputs = (json.loads(stored[key])[1] for key in ("in_spec", "out_spec"))
        _, keywords = inputs["children_spec"]
        is_call = len(json.loads(keywords["context"])) == len(keywords["children_spec"])
        if is_call and (leaf_count(inputs), leaf_count(outputs)) == counts:
            given = tuple(map(str, stored.get("forward_arg_names") or ()))
            return Signature(json.dumps(inputs), json.dumps(outputs), given)
    arguments, results = (_spec("tuple", None, [LEAF] * count) for count in counts)
    call = _spec("tuple", None, [arguments, _spec("dict", [], [])])
    return Signature(json.dumps(call), json.dumps(results), names)


def _spec(kind: str, context: Any, children: list[Any]) -> dict[str, Any]:
    return {"type": f"builtins.{kind}", "context": json.dumps(context), "children_spec": children}


def _weights(archive: Archive, inner: Mapping[str, InnerWeight]) -> dict[str, Stored]:
    whole = {**_stored(archive, "weights"), **_stored(archive, "constants")}
    return whole | {
        path: whole[part.wrapper]._replace(value=part.value, attributes=part.attributes)
        for path, part in inner.items()
        if part.wrapper in whole and whole[part.wrapper].pickled
    }


def _stored(archive: Archive, folder: str) -> dict[str, Stored]:
    """Empty if the index is damaged: the graph can be shown, and loading names what is missing."""
    try:
        entries = archive.read_json(f"data/{folder}/{archive.program}_{folder}_config.json")
        return {
            path: _entry(archive, f"data/{folder}/{entry['path_name']}", entry)
            for path, entry in entries["config"].items()
            if entry.get("tensor_meta")
        }
    except (*MALFORMED, InputError, OverLimit):
        return {}


def _entry(archive: Archive, member: str, entry: Any) -> Stored:
    meta, found = entry["tensor_meta"], archive.member(member)
    value, offset = tensor_value(meta), int(meta["storage_offset"]["as_int"])
    if not all(isinstance(size, int) for size in (*value.shape, *value.strides)):
        raise ValueError("a weight has a dynamic size")
    is_fake = found is not None and not found.file_size and 0 not in value.shape
    device = "meta" if is_fake else str(meta["device"]["type"])
    return Stored(member, value, offset, device, bool(entry["use_pickle"]))
