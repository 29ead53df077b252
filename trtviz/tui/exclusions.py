"""The settings with a node's op, the node or its module excluded, or no longer excluded."""

from compiler.errors import InputError
from compiler.graph.snapshot import Node
from compiler.partition.matching import ModuleMatcher, OpMatcher
from compiler.partition.rules import producer_of
from compiler.settings import Settings
from trtviz.tui.browser import Browser
from trtviz.tui.listing import Fold
from trtviz.tui.pages import EXPORTED


def toggled(settings: Settings, browser: Browser, kind: str) -> Settings:
    """``kind`` is op, node or module. On a fold of one module, that module is meant."""
    node, row, partition = browser.subject, browser.pane.view.row, browser.pages.partition
    if node and partition and browser.stage != EXPORTED:
        lowered = browser.lowered_subject
        node = lowered and producer_of(partition.snapshot, lowered)
    if isinstance(row, Fold) and not (kind == row.group.kind == "module"):
        raise InputError("This row is a fold. Space opens it; m excludes a folded module.")
    if node is None or node.kind != "op":
        raise InputError("Only an operator of the lowered graph can be excluded. Select one.")
    if kind == "module":
        return toggle_module(settings, node, row.group.title if isinstance(row, Fold) else "")
    return toggle_op(settings, node) if kind == "op" else toggle_node(settings, node)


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
