"""Matching the names that users type against ops, nodes and modules."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from compiler.graph.snapshot import Node, Snapshot

PREFIXES = ("torch.ops.", "torch.nn.functional.", "torch.", "_operator.")


def op_key(spelling: str) -> str:
    """``Torch.Ops.Aten.ReLU`` and ``aten::relu`` as ``aten.relu``."""
    key = spelling.strip().lower().replace("::", ".")
    return next((key[len(prefix) :] for prefix in PREFIXES if key.startswith(prefix)), key)


@lru_cache(maxsize=4096)
def op_spellings(op: str) -> frozenset[str]:
    """Every key that means ``op``: with or without its namespace, and its overload."""
    parts = op.lower().split(".")
    return frozenset({".".join(parts[start:end]) for start in (0, 1) for end in (2, 3)} - {""})


class OpMatcher:
    """Tells which of a list of ops a node is, as lowered or as exported."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self.spellings = {op_key(spelling): spelling for spelling in spellings}
        self._known: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def matches(self, node: Node) -> list[str]:
        key = (node.op, node.origin.ops)
        if (found := self._known.get(key)) is None:
            own = frozenset().union(*map(op_spellings, (node.op, *node.origin.ops)))
            found = self._known[key] = [typed for k, typed in self.spellings.items() if k in own]
        return found


class ModuleMatcher:
    """Tells which globs match the path or class of a module that a node is inside."""

    def __init__(self, globs: Iterable[str]) -> None:
        self.globs = tuple(globs)
        self._known: dict[tuple[tuple[str, str], ...], list[str]] = {}

    def matches(self, node: Node) -> list[str]:
        modules = node.origin.modules
        if (found := self._known.get(modules)) is None:
            names = module_names(modules)
            found = self._known[modules] = [
                glob
                for glob in self.globs
                if glob in names or any(fnmatchcase(n, glob) for n in names)
            ]
        return found


class PlaceMatcher:
    """Tells which places a node is in. A place is a module's glob, or ``GLOB:OP`` for one op."""

    def __init__(self, places: Iterable[str]) -> None:
        self._parts = {place: split_place(place) for place in places}
        self._modules = ModuleMatcher({glob for glob, _ in self._parts.values()})
        self._known: dict[tuple[object, ...], list[str]] = {}

    def matches(self, node: Node) -> list[str]:
        key = (node.origin.modules, node.op, node.origin.ops)
        if (found := self._known.get(key)) is None:
            globs = {"*", *self._modules.matches(node)}  # a node may record no module at all
            ops = frozenset([""]).union(*map(op_spellings, (node.op, *node.origin.ops)))
            found = self._known[key] = [
                place for place, (glob, op) in self._parts.items() if glob in globs and op in ops
            ]
        return found


def split_place(place: str) -> tuple[str, str]:
    """The glob, and the op's key or nothing."""
    glob, _, op = place.partition(":")
    return glob.strip() or "*", op_key(op)


def named_nodes(lowered: Snapshot, names: Iterable[str]) -> Iterator[tuple[Node, str]]:
    """The nodes so named, and those that lowering made from exported nodes so named."""
    wanted = set(names)
    for node in lowered.ops if wanted else ():
        if node.name in wanted:
            yield node, node.name
        elif not wanted.isdisjoint(node.origin.nodes):
            # A name that lowering kept means that one node, so a single part can be picked.
            gone = (name for name in node.origin.nodes if name in wanted and name not in lowered)
            if name := next(gone, None):
                yield node, name


def module_names(modules: Iterable[tuple[str, str]]) -> set[str]:
    """The classes and paths, with the containers between them, which are never called."""
    names = set()
    for path, kind in modules:
        parts = path.split(".")
        names |= {kind, *(".".join(parts[: end + 1]) for end in range(len(parts)))}
    return names - {""}
