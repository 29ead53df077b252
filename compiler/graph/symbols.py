"""The dynamic sizes of a model's inputs, and the names by which people refer to them.

torch calls such a size ``s53``. People know it as an axis, ``input_ids.1``, which may be a multiple
of it: the height of an image that was exported as ``32 * Dim("rows")`` is ``32*s53``.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.base.text import listed
from compiler.graph.expressions import SYMBOL, evaluate, symbols_in
from compiler.graph.snapshot import Snapshot

LINEAR = re.compile(r"[-+*() a-z\d]+")
NAMING = re.compile(r"\s*([^\W\d]\w*)\s*=\s*(\S+)\s*")
LISTED_AXES = 8


class Axis(NamedTuple):
    """A size that is ``scale * symbol + offset``."""

    label: str
    scale: int = 1
    offset: int = 0

    def size_at(self, value: int) -> int:
        return self.scale * value + self.offset

    def value_up_to(self, size: int) -> int:
        """The symbol's greatest value at which this axis is no longer than ``size``."""
        return (size - self.offset) // self.scale

    def value_from(self, size: int) -> int:
        """The symbol's least value at which this axis is no shorter than ``size``."""
        return -((self.offset - size) // self.scale)


class Symbol(NamedTuple):
    """A dynamic size of the model's inputs, as it was exported."""

    name: str
    """What size expressions call it."""
    label: str
    """What people call it: a name that they gave, or else an input and axis, as ``input_ids.1``."""
    min: int
    max: int | None
    example: int | None
    may_be_empty: bool = False
    """Whether its default range starts at 0."""
    guards: tuple[str, ...] = ()
    """What export assumed about this size, alone or with others."""
    places: tuple[tuple[str, str], ...] = ()
    """The label and the size expression of each axis that depends on it."""
    partners: tuple[str, ...] = ()
    """The other symbols that must equal it."""

    def guarded_by(self, guards: Iterable[str]) -> "Symbol":
        return self._replace(guards=tuple(g for g in guards if self.name in symbols_in(g)))

    @property
    def axes(self) -> list[Axis]:
        """The places that depend on no other symbol, and so can stand for this one."""
        found = (linear_axis(label, size) for label, size in self.places)
        return [axis for axis in found if axis] or [Axis(self.label)]

    @property
    def axis(self) -> Axis:
        """The one that ``label`` names."""
        return next(axis for axis in self.axes if axis.label == self.label)


def input_symbols(snapshot: Snapshot) -> list[Symbol]:
    """The symbols in a graph's inputs, with their places, and with no limits yet."""
    places: dict[str, list[tuple[str, str]]] = {}
    for node in (node for node in snapshot.nodes if node.kind == "input"):
        sizes = {f"{node.name}.{axis}": size for axis, size in enumerate(node.value.shape)}
        for label, size in (sizes or {node.name: node.value.expression}).items():
            for name in dict.fromkeys(symbols_in(str(size))):
                places.setdefault(name, []).append((label, str(size)))
    return [
        _labelled(Symbol(name, name, 0, None, None, places=tuple(found)))
        for name, found in places.items()
    ]


@lru_cache(maxsize=4096)
def linear_axis(label: str, size: str) -> Axis | None:
    """None unless the size is a positive multiple of one symbol, plus a constant."""
    names = symbols_in(size)
    if len(names) != 1 or not LINEAR.fullmatch(size) or "**" in size:
        return None
    try:
        at_zero, at_one = (evaluate(size, {names[0]: value}) for value in (0, 1))
    except KeyError:  # a function that we do not know
        return None
    return Axis(label, at_one - at_zero, at_zero) if at_one > at_zero else None


def axes_named(symbols: Sequence[Symbol], name: str) -> list[tuple[Symbol, Axis]]:
    """What a label, a glob of labels or a symbol's own name stands for: an axis of each symbol."""
    found = []
    for symbol in symbols:
        if axis := next((axis for axis in symbol.axes if fnmatchcase(axis.label, name)), None):
            found.append((symbol, axis))
    found = found or [(symbol, Axis(name)) for symbol in symbols if symbol.name == name]
    if not found:
        raise _no_such_size(symbols, name)
    return found


def parse_naming(text: str) -> tuple[str, str]:
    """The name and the axis in ``batch=input_ids.0``."""
    if not (found := NAMING.fullmatch(text)):
        raise InputError(
            f"Cannot read the size name {text!r}. Write NAME=INPUT.AXIS, as in batch=input_ids.0."
        )
    return found[1], found[2]


def with_names(symbols: Iterable[Symbol], namings: Iterable[str]) -> tuple[Symbol, ...]:
    """The symbols, labelled as the setting ``size_names`` says. Partners share a name."""
    named = {symbol.name: symbol for symbol in symbols}
    for name, target in map(parse_naming, namings):
        if name in named:
            raise InputError(f"The model has a size called {name} already. Choose another name.")
        for symbol, axis in axes_named(list(named.values()), target):
            for other in (symbol.name, *symbol.partners):
                place = name, f"{axis.scale}*{other} + {axis.offset}"
                places = (place, *named[other].places)
                named[other] = named[other]._replace(label=name, places=places)
    return tuple(named.values())


def _labelled(symbol: Symbol) -> Symbol:
    """By the first axis that is the symbol itself, or else by the first that is made from it."""
    # torch.compile also passes each size as an input, which it names after the symbol.
    axes = [axis for axis in symbol.axes if not SYMBOL.fullmatch(axis.label)] or symbol.axes
    plain = (axis for axis in axes if (axis.scale, axis.offset) == (1, 0))
    return symbol._replace(label=next(plain, axes[0]).label)


def _no_such_size(symbols: Sequence[Symbol], name: str) -> InputError:
    if parts := [symbol.label for symbol in symbols if name in dict(symbol.places)]:
        return InputError(f"The size {name} follows from {listed(parts)}. Name those in its place.")
    if not symbols:
        return InputError(f"The model has no dynamic size {name!r}. Its shapes are all fixed.")
    labels = dict.fromkeys(symbol.label for symbol in symbols)
    hint = did_you_mean(name, (axis.label for symbol in symbols for axis in symbol.axes))
    return InputError(
        f"The model has no dynamic size {name!r}. It has {listed(labels, LISTED_AXES)}.{hint}"
    )
