"""Taking settings across an edit of the model, after which a name may mean another node."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from compiler.graph.edits.edit import GraphEdit
from compiler.graph.shape_profiles import overrides_in
from compiler.graph.symbols import Symbol
from compiler.partition.selectors import NODE_SETTINGS, PART
from compiler.settings.options import OPTIONS, Settings

MODULE_SETTINGS = ("exclude_modules", "fp32_modules")
PLAIN_START = re.compile(r"(\w+\.)*\w+(?=$|[.:])")
"""The parts of a module's glob that come before any wildcard."""


class Carried(NamedTuple):
    settings: Settings
    dropped: tuple[str, ...]
    """The flags that named something which the new version does not have."""


def carry_settings(settings: Settings, edit: GraphEdit, symbols: Sequence[Symbol]) -> Carried:
    """``settings`` name the old version's nodes, without selectors; ``symbols`` are its sizes."""
    axes = {symbol.name: edit.symbols.get(symbol.name) for symbol in symbols}
    for naming, _, axis in map(_sides, settings.size_names):
        axes[naming] = naming if _axis(axis, edit, axes) else None

    def naming_entry(entry: str) -> str | None:
        name, _, axis = _sides(entry)
        return (new := _axis(axis, edit, axes)) and f"{name}={new}"

    def range_entry(entry: str) -> str | None:
        axis, _, span = _sides(entry)
        return (new := _axis(axis, edit, axes)) and f"{new}={span}"

    def profile_entry(entry: str) -> str | None:
        parts = [range_entry(part) for part in overrides_in(entry)]
        return ",".join(filter(None, parts)) if all(parts) else None

    followers: dict[str, Callable[[str], str | None]] = {
        **dict.fromkeys(NODE_SETTINGS, lambda entry: _node_entry(entry, edit)),
        **dict.fromkeys(MODULE_SETTINGS, lambda entry: _module_entry(entry, edit)),
        "shape_ranges": range_entry,
        "shape_profiles": profile_entry,
        "size_names": naming_entry,
    }
    changes: dict[str, Any] = {}
    dropped = []
    for name, follow in followers.items():
        entries = {entry: follow(entry) for entry in getattr(settings, name)}
        changes[name] = [new for new in entries.values() if new]
        dropped += [f"{OPTIONS[name].flag} {old}" for old, new in entries.items() if not new]
    return Carried(settings.replace(**changes), tuple(dropped))


def followed_name(name: str, edit: GraphEdit) -> str | None:
    """The new name of an exported node, or of one that lowering named after it.

    None if that node is gone. A name that comes from no exported node stays as it is.
    """
    joints = (joint.start() for joint in reversed(list(PART.finditer(name))))
    for end in (len(name), *joints):
        if edit.knows(name[:end]):
            new = edit.new_name(name[:end])
            return new and new + name[end:]
    return name


def _node_entry(entry: str, edit: GraphEdit) -> str | None:
    if ":" in entry:
        return _module_entry(entry, edit)
    return followed_name(entry, edit) if entry.isidentifier() else entry


def _module_entry(entry: str, edit: GraphEdit) -> str | None:
    """A class's name, or a glob that begins with a wildcard, means the same in both versions."""
    if not (start := PLAIN_START.match(entry)):
        return entry
    if path := edit.matching.paths.get(start[0]):
        return path + entry[start.end() :]
    inside = f"{start[0]}."
    was_there = any(f"{node.origin.module}.".startswith(inside) for node in edit.old.ops)
    return None if was_there else entry


def _sides(entry: str) -> list[str]:
    return [part.strip() for part in entry.partition("=")]


def _axis(name: str, edit: GraphEdit, known: Mapping[str, str | None]) -> str | None:
    """``known`` has what became of torch's symbols, and of the user's own names."""
    if name in known:
        return known[name]
    source, dot, axis = name.partition(".")
    if source not in edit.old or edit.old[source].kind != "input":
        return name
    if (new := edit.new_name(source)) is None:
        return None
    value = edit.new[new].value
    is_fixed = axis.isdecimal() and all(isinstance(n, int) for n in value.shape[int(axis) :][:1])
    return None if is_fixed else f"{new}{dot}{axis}"
