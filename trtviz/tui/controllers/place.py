"""Where the user is in one version of a model, and going there in the next."""

from typing import NamedTuple

from compiler.graph.edits.edit import GraphEdit
from compiler.partition.carrying import followed_name
from compiler.partition.stages import PARTITIONED, block_and_view, is_block, is_layers
from trtviz.tui.model.folding import Folding
from trtviz.tui.model.node_matching import counterpart
from trtviz.tui.panes.browser import Browser

ENLARGED = "-inspecting"


class Place(NamedTuple):
    stage: str
    node: str
    """The selected node, by its name in that stage."""
    exported: str
    """The exported node that it stands for."""
    height: int
    """Of the cursor in its pane."""
    is_diffing: bool
    is_enlarged: bool
    side_by_side: bool
    with_weights: bool
    folding: Folding
    filter: str
    search: str

    @classmethod
    def of(cls, browser: Browser) -> "Place":
        pane, node = browser.pane, browser.subject
        return cls(
            stage=browser.stage if browser.pages.partition else PARTITIONED,
            node=node.name if node else "",
            exported=(*node.origin.nodes, node.name)[0] if node else "",
            height=pane.view.cursor - pane.view.top,
            is_diffing=browser.is_diffing,
            is_enlarged=browser.has_class(ENLARGED),
            side_by_side=pane.side_by_side,
            with_weights=pane.with_weights,
            folding=pane.folding,
            filter=pane.filter,
            search=pane.search,
        )

    def after(self, edit: GraphEdit) -> "Place":
        """The same place in the new version. For a node that is gone, it is what stands there."""
        exported = followed_name(self.exported, edit) or _successor(self.exported, edit)
        return self._replace(node=followed_name(self.node, edit) or exported, exported=exported)

    def prepare(self, browser: Browser) -> None:
        """As much of the place as the exported graph has, to show while the model is lowered."""
        pane = browser.pane
        browser.set_class(self.is_enlarged, ENLARGED)
        pane.side_by_side, pane.with_weights = self.side_by_side, self.with_weights
        pane.folding, pane.search = self.folding, self.search
        pane.set_filter(self.filter)
        self._select(browser)

    def restore(self, browser: Browser) -> None:
        is_in_block = is_block(self.stage) or is_layers(self.stage)
        if is_in_block or self.stage not in browser.pages.names:
            browser.open(PARTITIONED)
            self._select(browser)
        browser.is_diffing = self.is_diffing
        browser.open(self._block_stage(browser) if is_in_block else self._known_stage(browser))
        self._select(browser)

    def _known_stage(self, browser: Browser) -> str:
        return self.stage if self.stage in browser.pages.names else PARTITIONED

    def _block_stage(self, browser: Browser) -> str:
        """Blocks are numbered anew, so it is the one that holds the node."""
        block, (_, view) = browser.subject_block, block_and_view(self.stage)
        wanted = [f"{block.name}.{view}", block.name] if block else [self.stage]
        return next((name for name in wanted if name in browser.pages.names), PARTITIONED)

    def _select(self, browser: Browser) -> None:
        view, shown = browser.pane.view, browser.pane.page.snapshot
        exported = browser.workspace.session.exported.snapshot.by_name.get(self.exported)
        found = shown.by_name.get(self.node) or (exported and counterpart(exported, shown))
        if found and (index := view.listing.row_of.get(found.name)) is not None:
            view.top = max(index - self.height, 0)
            view.move_to(index)


def _successor(name: str, edit: GraphEdit) -> str:
    """The first new operator after the last node above this one that is still there."""
    above = ""
    for node in edit.old.nodes:
        if node.name == name or any(name in body for body in node.bodies):
            break
        above = edit.new_name(node.name) or above
    names = [node.name for node in edit.new.nodes]
    below = edit.new.nodes[names.index(above) + 1 if above else 0 :]
    return next((node.name for node in below if node.kind == "op"), edit.new.output.name)
