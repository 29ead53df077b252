"""What a node is, apart from all that export numbers: its name, and its sizes' symbols."""

import re
import zlib
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from compiler.graph.expressions import SYMBOL, evaluate, symbols_in
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot, leaves
from compiler.graph.values import SizeExpression, Value

NUMBERED_CONSTANT = re.compile(r"(lifted_tensor_|_tensor_constant)\d+$")
PROBES = (61, 4093, 1_000_003)
"""Sizes are compared by their values at some points below each of these."""


class Traits(NamedTuple):
    """Each but ``op`` and ``code`` is a number, which is equal for equal things."""

    op: str
    literals: int
    """The arguments that are not nodes."""
    value: int
    code: str


class Describer:
    """Gives the traits of one version's nodes. The two versions share ``numbers``."""

    def __init__(self, symbols: Mapping[str, str], numbers: dict[Hashable, int]) -> None:
        """``symbols`` has a name for each dynamic size that means the same in both versions."""
        self.symbols, self._numbers = symbols, numbers
        self._values: dict[Value, int] = {}

    def traits(self, node: Node) -> Traits:
        source = node.origin.source
        code = "".join(source.code.split()) if source else ""
        if node.value not in self._values:
            self._values[node.value] = self._number(self._type(node.value))
        return Traits(node.op, self._number(literals_of(node)), self._values[node.value], code)

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

    def _type(self, value: Value) -> Hashable:
        sizes = (*value.shape, *filter(None, [value.expression]))
        items = tuple(map(self._type, value.items))
        return value.kind, value.dtype, tuple(map(self._size, sizes)), items

    def _size(self, size: SizeExpression) -> Hashable:
        """Terms are sorted by their symbols' names, so the text of one size can differ."""
        if isinstance(size, int):
            return size
        # A size that depends on data has only its number in the graph to go by.
        names = {
            name: self.symbols.get(name, name.rstrip("0123456789")) for name in symbols_in(size)
        }
        try:
            return tuple(repr(evaluate(size, _point(names, limit))) for limit in PROBES)
        except (KeyError, ArithmeticError, TypeError, ValueError, RecursionError):
            return SYMBOL.sub(lambda found: names[found[0]], size)


def _point(names: Mapping[str, str], limit: int) -> dict[str, int]:
    return {symbol: 2 + zlib.crc32(name.encode()) % limit for symbol, name in names.items()}


def symbol_places(inputs: Iterable[tuple[str, Node]]) -> dict[str, str]:
    """For each dynamic size, the first axis that has it. Each input comes with a name to go by."""
    places: dict[str, str] = {}
    for name, node in sorted(inputs, key=lambda named: named[0]):
        for axis, size in enumerate((*node.value.shape, node.value.expression)):
            for symbol in symbols_in(str(size)):
                places.setdefault(symbol, f"{name}.{axis}")
    return places


def numbered_symbols(values: Iterable[Value]) -> list[object]:
    """The values' types, with each symbol as its place among those that they have."""
    numbers: dict[str, int] = {}

    def plain(size: SizeExpression) -> SizeExpression:
        if isinstance(size, int):
            return size
        return SYMBOL.sub(lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", size)

    return [(value.kind, value.dtype, tuple(map(plain, value.shape))) for value in values]


def literals_of(node: Node) -> Hashable:
    if node.kind == "weight":
        return None
    if node.kind == "output":  # its keywords are the names of nodes
        return blanked(node.args), len(node.kwargs)
    if node.short_op.startswith("_assert"):  # its message names nodes and symbols
        args = tuple(None if isinstance(item, str) else item for item in node.args)
        return blanked((args, node.kwargs))
    return blanked((node.args, node.kwargs))


def blanked(argument: Argument) -> Hashable:
    """The argument, without the names of the nodes in it."""
    if isinstance(argument, tuple):
        return tuple(map(blanked, argument))
    if isinstance(argument, Ref | Snapshot):
        return type(argument).__name__
    return repr(argument)  # to Python, 1 equals 1.0 and True, and NaN does not equal itself


def slots_of(node: Node) -> list[str]:
    """The node that each argument reads, with repeats."""
    return [leaf.name for leaf in leaves((node.args, node.kwargs)) if isinstance(leaf, Ref)]


def path_of(node: Node) -> str:
    """A weight's own path, or else that of the node's module."""
    return str(node.args[0]) if node.kind == "weight" else node.origin.module


def has_own_path(weight: Node) -> bool:
    """False for a tensor that ``forward`` makes from numbers, which export names by a count."""
    return weight.op != "token" and not NUMBERED_CONSTANT.search(path_of(weight))
