"""The graph pane: one stage, as the user has chosen to see it."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Input

from compiler.base.errors import InputError
from compiler.base.text import plural
from compiler.graph.diff import Change, tally
from compiler.graph.snapshot import Node
from trtviz.tui.kit.dialog import set_title
from trtviz.tui.kit.job_bar import JobBar
from trtviz.tui.model.diff_rows import diff_rows
from trtviz.tui.model.folding import MODES, Folding
from trtviz.tui.model.listing import Fold, Gap, Listing, Row, nodes_of
from trtviz.tui.model.node_matching import counterpart
from trtviz.tui.model.pages import Page
from trtviz.tui.model.query import matching, narrows
from trtviz.tui.model.workspace import Workspace
from trtviz.tui.panes.graph_view import Badge, GraphView
from trtviz.tui.panes.query_box import QueryBox


class GraphPane(Vertical):
    # Priority, so that the box has the focus before the next key of a fast typist arrives.
    BINDINGS = [
        Binding("slash", "ask('search')", "Search", priority=True),
        Binding("full_stop", "match(1)", "Next match"),
        Binding("comma", "match(-1)", "Previous match"),
        Binding("down", "match(1)"),  # the arrows get here only from the box
        Binding("up", "match(-1)"),
        Binding("f", "ask('filter')", "Filter", priority=True),
        Binding("z", "fold", "Fold repeats, modules, blocks or nothing"),
        Binding("space", "toggle_fold", "Open or close this fold"),
        Binding("w", "weights", "Show or hide weights"),
    ]

    def __init__(self, workspace: Workspace, bar: JobBar) -> None:
        super().__init__()
        self.workspace, self.bar = workspace, bar
        self.view, self.box = GraphView(), QueryBox()
        self.view.engine_state = workspace.engine_state
        self.page = Page.empty("", "")
        self.changes: Sequence[Change] | None = None
        """Given when the pane shows a diff."""
        self.why_unchanged = ""
        self.side_by_side = self.with_weights = False
        self.folding, self.filter, self.search = Folding(), "", ""
        self._listed: Sequence[Node] = ()
        self._matches: Sequence[Node] = ()
        self._placed: tuple[int, Node | None, Node | None] = (-1, None, None)
        """The row that the pane put the cursor on, the node there, and the node that it follows."""
        self._asked_at: Node | None = None
        self._badges: Callable[[Page], Mapping[str, Badge]] = lambda page: {}

    def compose(self) -> ComposeResult:
        yield self.view
        yield self.box

    @property
    def node(self) -> Node | None:
        row, found, _ = self._placed
        return found if found and row == self.view.cursor else self.view.node

    @property
    def followed(self) -> Node | None:
        """The node that the user chose last. It outlasts stages that do not have it."""
        row, _, followed = self._placed
        return followed if followed and row == self.view.cursor else self.view.node

    def show(self, page: Page, changes: Sequence[Change] | None = None) -> None:
        followed, old = self.followed, self.page
        found = followed and (counterpart(followed, page.snapshot) or _nearby(followed, old, page))
        self.page, self.changes = page, changes
        self.overlay(self._badges)
        self._list(found, followed)

    def overlay(self, badges: Callable[[Page], Mapping[str, Badge]]) -> None:
        self._badges = badges
        self.view.overlay(badges(self.page))

    def reveal(self, name: str) -> None:
        """Select a node, and undo whatever hides it."""
        node, view = self.page.snapshot[name], self.view
        index = view.listing.row_of.get(name)
        if index is not None and not isinstance(view.listing.rows[index], Fold | Gap):
            view.move_to(index)
            self._placed = index, node, node
            return
        self.with_weights |= node.kind == "weight"
        if self.filter and node not in self._matching([node], self.filter):
            self.filter = ""
        self.changes = None
        self.folding.open_around(self.page, node)
        self._list(node, node)

    def set_filter(self, query: str) -> None:
        self.filter = query
        self.relist()

    def relist(self) -> None:
        self._list(self.node, self.followed)

    def clear_queries(self) -> bool:
        had, self.search = bool(self.search or self.filter), ""
        self.set_filter("")
        return had

    def action_ask(self, purpose: str) -> None:
        self._asked_at = self.node
        self.box.open(purpose, self.filter if purpose == "filter" else "")

    def action_match(self, direction: int) -> None:
        if found := self.next_of(self._matches, direction):
            self.reveal(found.name)
            self._retitle()
        else:
            self.bar.say(
                f"Nothing matches {self.search}." if self.search else "Search first, with /."
            )

    def next_of(
        self, nodes: Sequence[Node], direction: int, start: Node | None = None
    ) -> Node | None:
        """The next of ``nodes`` after the cursor, or from ``start`` on. It wraps around."""
        if not nodes:
            return None
        position, here = self.page.position, start or self.node
        at = position.get(here.name, 0) if here else 0
        if direction > 0 and not start:
            at += 1  # past the cursor's own node
        following = bisect_left(nodes, at, key=lambda node: position[node.name])
        index = following - 1 if direction < 0 else following
        return nodes[index % len(nodes)]

    def action_fold(self) -> None:
        modes = MODES if self.page.partition else MODES[:-1]
        self.folding = Folding(modes[(MODES.index(self.folding.mode) + 1) % len(modes)])
        self.relist()
        has_folds = any(isinstance(row, Fold) for row in self.view.listing.rows)
        advice = "Space opens and closes a fold" if has_folds else "There are none here"
        mode = self.folding.mode
        self.bar.say(
            "Nothing is folded."
            if mode == "nothing"
            else f"Folded {mode}. {advice}; z folds another way."
        )

    def action_toggle_fold(self) -> None:
        row, node = self.view.row, self.view.node
        if isinstance(row, Fold):
            self.folding.opened.add(row.group)
        elif not (node and self.folding.close_around(self.page, node)):
            self.bar.say("This node is in no fold. z folds repeats, modules or blocks.")
        self._list(node, node)

    def action_weights(self) -> None:
        self.with_weights = not self.with_weights
        self.relist()

    @on(GraphView.Moved)
    def _forget_placement(self) -> None:
        if self._placed[0] != self.view.cursor:
            self._placed = (-1, None, None)

    @on(Input.Changed)
    def _typed(self, event: Input.Changed) -> None:
        self.bar.clear()
        if self.box.purpose == "filter":
            self.set_filter(event.value)
        elif self.box.purpose == "search":
            old, self.search = self.search, event.value.strip()
            self._mark_matches(self._matches if narrows(old, self.search) else self._listed)
            if found := self.next_of(self._matches, 1, self._asked_at):
                self.reveal(found.name)
            self._retitle()

    @on(Input.Submitted)
    def _accepted(self) -> None:
        if self.box.purpose == "search" and len(self._matches) > 1:
            self.bar.say(f"{len(self._matches):,} matches. . and , step through them; esc clears.")
        elif self.box.purpose == "search" and self.search and not self._matches:
            self.bar.say(f"Nothing here matches {self.search}.", "warn")
        self._close_box()

    @on(QueryBox.Abandoned)
    def _abandoned(self) -> None:
        self.search, self.filter = "", "" if self.box.purpose == "filter" else self.filter
        self._close_box()
        self._list(self._asked_at, self._asked_at)

    def _close_box(self) -> None:
        self.screen.set_focus(self.view)
        self.box.close()

    def _list(self, found: Node | None, followed: Node | None) -> None:
        page = self.page
        self._listed = self._matching(page.nodes if self.with_weights else page.shown, self.filter)
        listing, rows = self.view.listing, self._rows()
        if rows is not listing.rows or not rows:
            listing = Listing(page.snapshot, rows, self._excuse())
        # A node that this very stage removed has a row in its diff.
        at = next((n for n in (followed, found) if n and n.name in listing.row_of), None)
        near = at or (found and self.next_of(self._listed, 1, found))
        self.view.show(listing, page.partition, near.name if near else "")
        shown = (
            at and self.view.row and next(n for n in nodes_of(self.view.row) if n.name == at.name)
        )
        self._placed = self.view.cursor, shown or None, followed
        self._mark_matches(self._listed)
        self._retitle()

    def _rows(self) -> Sequence[Row]:
        if self.changes is None:
            return self.folding.rows(self.page, self._listed)
        changes = self.changes
        if self.filter:
            kept = {n.name for n in self._matching([c.node for c in changes], self.filter)}
            changes = [change for change in changes if change.node.name in kept]
        return diff_rows(changes, self.side_by_side, self.with_weights)

    def _excuse(self) -> str:
        if self.page.excuse:
            return self.page.excuse
        if self.filter:
            return f"Nothing here matches {self.filter}. f edits the filter, and esc clears it."
        return f"{self.why_unchanged} {{ and }} find stages with changes; d shows the graph."

    def _matching(self, nodes: Sequence[Node], query: str) -> Sequence[Node]:
        try:
            return matching(nodes, query, self.workspace.partition)
        except InputError as error:
            self.bar.say(str(error), "warn")
            return ()

    def _mark_matches(self, nodes: Sequence[Node]) -> None:
        self._matches = self._matching(nodes, self.search) if self.search else ()
        self.view.highlight([node.name for node in self._matches])

    def _retitle(self) -> None:
        if self.changes is not None:
            counts = tally(change for change in self.changes if change.node.kind != "weight")
            facts = [f"{counts[kind]:,} {kind}" for kind in ("added", "removed", "changed")]
            weights = sum(c.status != "same" and c.node.kind == "weight" for c in self.changes)
            facts += [f"{plural(weights, 'weight')} (w)"] if weights else []
        else:
            facts = [plural(len(self.page.snapshot.ops), "node")] if self.page.nodes else []
        if self.filter:
            facts.append(f"filter {self.filter}: {len(self._listed):,}")
        if self.search:
            facts.append(f"/{self.search}: {len(self._matches):,} found")
        if self.folding.mode != "nothing" and self.changes is None:
            facts.append(f"{self.folding.mode} folded")
        set_title(self, " · ".join(facts), "border_subtitle")


def _nearby(node: Node, old: Page, new: Page) -> Node | None:
    """For a node that a stage does not have, the first after it that both stages have."""
    later = old.nodes[old.position.get(node.name, len(old.nodes)) : -1]
    return next((new.snapshot[n.name] for n in later if n.name in new.snapshot), None)
