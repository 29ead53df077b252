"""What the keys that exclude mean for the selected row."""

from compiler.base.errors import InputError
from compiler.partition.rules import producer_of
from compiler.partition.stages import EXPORTED
from compiler.settings.options import Settings
from trtviz.tui.model.exclusions import toggle_module, toggle_node, toggle_op
from trtviz.tui.model.listing import Fold
from trtviz.tui.panes.browser import Browser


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
