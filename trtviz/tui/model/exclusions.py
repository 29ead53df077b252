"""The settings with a node's op, the node or its module excluded, or no longer excluded."""

from compiler.base.errors import InputError
from compiler.graph.snapshot import Node
from compiler.partition.matching import ModuleMatcher, OpMatcher
from compiler.settings.options import Settings


def toggle_op(settings: Settings, node: Node) -> Settings:
    return _toggled(settings, "exclude_ops", OpMatcher(settings.exclude_ops).matches(node), node.op)


def toggle_node(settings: Settings, node: Node) -> Settings:
    names = settings.exclude_nodes
    present = [node.name] if node.name in names else [n for n in node.origin.nodes if n in names]
    return _toggled(settings, "exclude_nodes", present, node.name)


def toggle_module(settings: Settings, node: Node, module: str) -> Settings:
    present = ModuleMatcher(settings.exclude_modules).matches(node)
    if not (present or module or node.origin.module):
        raise InputError(f"{node.name} is in no submodule. X excludes the node, and x its op.")
    return _toggled(settings, "exclude_modules", present, module or node.origin.module)


def _toggled(settings: Settings, name: str, present: list[str], entry: str) -> Settings:
    """``present`` is each entry that excludes the node now, however the user spelt it."""
    for item in present or [entry]:
        settings = settings.toggled(name, item)
    return settings
