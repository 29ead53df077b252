"""An edit as a diff of one graph, which maps and the TUI draw as they draw a pass's."""

from collections.abc import Mapping

from compiler.graph.diff import Change, diff
from compiler.graph.edits.edit import GraphEdit
from compiler.graph.snapshot import Argument, Node, Ref, Snapshot

OLD = " (old)"
"""Marks the name of what is gone, where something in the new version has taken it."""


def merged_changes(edit: GraphEdit, old: Snapshot, new: Snapshot) -> list[Change]:
    """Every node of either version. Those that both have go by their new names.

    ``old`` and ``new`` are the edit's own graphs, as they are to be shown.
    """
    names = {
        node.name: edit.matching.nodes.get(node.name) or _unused(node.name, new)
        for node in old.nodes
    }
    paths = {path for node in new.ops for path, _ in node.origin.modules}
    nodes = (_renamed(node, names, edit.matching.paths, paths) for node in old.nodes)
    differing = {change.node.name for change in edit.changed if not change.inside}
    differing |= {after.name for _, after in edit.weights}
    return [
        change._replace(status="changed" if change.node.name in differing else "same")
        if change.before and change.after
        else change
        for change in diff(Snapshot(old.name, tuple(nodes)), new)
    ]


def _unused(name: str, graph: Snapshot) -> str:
    while name in graph:
        name += OLD
    return name


def _renamed(
    node: Node, names: Mapping[str, str], moved: Mapping[str, str], paths: set[str]
) -> Node:
    def rewired(argument: Argument) -> Argument:
        if isinstance(argument, tuple):
            return tuple(map(rewired, argument))
        return Ref(names[argument.name]) if isinstance(argument, Ref) else argument

    modules = tuple((_new_path(path, moved, paths), kind) for path, kind in node.origin.modules)
    return node._replace(
        name=names[node.name],
        args=tuple(map(rewired, node.args)),
        kwargs=tuple((key, rewired(value)) for key, value in node.kwargs),
        inputs=tuple(names[name] for name in node.inputs),
        origin=node.origin._replace(modules=modules),
    )


def _new_path(path: str, moved: Mapping[str, str], paths: set[str]) -> str:
    if path in moved:
        return moved[path]
    parent, _, name = path.rpartition(".")
    found = f"{_new_path(parent, moved, paths)}.{name}".lstrip(".")
    return found + OLD if found in paths else found
