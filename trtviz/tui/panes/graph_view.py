"""A graph, one node to a row, with its edges in a gutter."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from textual.message import Message

from compiler.graph.snapshot import Node, Snapshot
from compiler.partition.result import Partition
from trtviz.tui.kit.cursor_list import CursorList
from trtviz.tui.kit.lines import Line, Styled, clip, fit, wrap
from trtviz.tui.model.lanes import LaneCell, Lanes
from trtviz.tui.model.listing import Edit, Fold, Gap, Listing, Row, nodes_of
from trtviz.tui.model.placement import ENGINE_STATES, NodeLook, look_of
from trtviz.tui.panes.diff_lines import diff_line
from trtviz.tui.panes.row_lines import (
    columns_for,
    fold_cells,
    fold_look,
    natural_widths,
    node_cells,
)

PLACE_CELLS = 13
BADGE_CELLS = 11
HEAT = "▁▂▃▄▅▆▇█"
MILD = 1 / 3
"""Heat up to this is shown without colour."""
NUMBERED = 9


class Badge(NamedTuple):
    """What an overlay says of one node."""

    text: str
    heat: float = 0.0
    """From 0 to 1."""


class GraphView(CursorList):
    DEFAULT_CSS = "GraphView { height: 1fr; }"

    class Moved(Message):
        """The cursor is on another row, or the rows are new."""

    class Chosen(Message):
        """Enter, or a double click."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.engine_state: Callable[[str], str] = lambda block: "unbuilt"
        self.highlighted: frozenset[str] = frozenset()
        self.badges: Mapping[str, Badge] = {}
        self.listing = Listing(Snapshot("", ()), ())
        self.partition: Partition | None = None
        self._natural = natural_widths(())
        self.lanes = self._new_lanes(1)
        self._related: dict[int, tuple[str, str]] = {}

    @property
    def row(self) -> Row | None:
        return self.listing.rows[self.cursor] if self.listing.rows else None

    @property
    def node(self) -> Node | None:
        """The selected node, or the first of the selected fold."""
        return None if self.row is None else nodes_of(self.row)[0]

    def show(self, listing: Listing, partition: Partition | None = None, at: str = "") -> None:
        """The cursor goes to the node ``at``, and stays at its height. See ``Listing.of``."""
        height = self.cursor - self.top
        is_new = listing.rows is not self.listing.rows
        self.listing, self.partition = listing, partition
        if is_new:
            self._natural, self.lanes = (
                natural_widths(listing.rows),
                self._new_lanes(self.lanes.cap),
            )
        index = listing.row_of.get(at, 0)
        self.top = max(index - height, 0)
        self.move_to(index)

    def select(self, name: str) -> bool:
        """Whether the node has a row."""
        if (index := self.listing.row_of.get(name)) is not None:
            self.move_to(index)
        return index is not None

    def highlight(self, names: Iterable[str]) -> None:
        self.highlighted = frozenset(names)
        self.redraw()

    def overlay(self, badges: Mapping[str, Badge]) -> None:
        """A value beside each node. A fold shows its hottest node's."""
        self.badges = badges
        self.redraw()

    def moved(self) -> None:
        self._related = self._relatives()
        # As its sender, a parent that moved the cursor would stop the message from going higher.
        self.post_message(self.Moved().set_sender(self))

    def action_choose(self) -> None:
        self.post_message(self.Chosen())

    @property
    def count(self) -> int:
        return len(self.listing.rows) or len(self._excuse)

    def background(self, index: int) -> str:
        return super().background(index) if self.listing.rows else self.BACKGROUND

    def visible_lines(self) -> list[Line]:
        cap = min(max(self.size.width // 14, 4), 9)
        if self.lanes.cap != cap:
            self.lanes = self._new_lanes(cap)
        if self.listing.rows and not self.listing.is_diff:
            self.lanes.prepare(self.top, min(self.top + self.size.height, self.count - 1))
        return super().visible_lines()

    def line(self, index: int, width: int) -> Line:
        if not self.listing.rows:
            return self._excuse[index]
        row = self.listing.rows[index]
        mark, role = (
            ("▸", "bold key") if index == self.cursor else self._related.get(index, (" ", ""))
        )
        if isinstance(row, Edit | Gap):
            return [Styled(mark, role), *diff_line(row, width - 1, index == self.cursor)]
        partition = self.partition
        look = fold_look(row, partition) if isinstance(row, Fold) else look_of(row, partition)
        left = [Styled(f"{mark} ", role), *self._gutter(index, look)]
        right = [*self._badge(row), *self._place(look)]
        room = max(width - sum(len(span.text) for span in (*left, *right)), 0)
        return [*left, *clip(self._cells(index, row, look, room), room), *right]

    def _new_lanes(self, cap: int) -> Lanes:
        return Lanes(len(self.listing.rows), self.listing.sources, cap)

    @property
    def _excuse(self) -> list[Line]:
        return [
            [],
            *wrap(
                [Styled("  "), Styled(self.listing.empty, "muted")], max(self.size.width - 2, 10)
            ),
        ]

    def _relatives(self) -> dict[int, tuple[str, str]]:
        """Each input and user is marked with the digit that goes to it."""
        if not isinstance(self.row, Node):
            return {}
        inputs, users = self.listing.neighbours(self.row)
        return {
            self.listing.row_of[name]: (
                str(number) if number <= NUMBERED else "·",
                "upstream" if number <= len(inputs) else "downstream",
            )
            for number, name in enumerate([*inputs, *users], 1)
            if name in self.listing.row_of
        }

    def _cells(self, index: int, row: Node | Fold, look: NodeLook, room: int) -> Line:
        role = look.role if look.role in ("torch", "stranded") else ""
        role = "bold" if index == self.cursor and not role else role
        role = self._related[index][1] if index in self._related else role
        if not self.highlighted.isdisjoint(node.name for node in nodes_of(row)):
            role += " underline on marked"
        if isinstance(row, Fold):
            return fold_cells(row, role)
        return node_cells(row, columns_for(self._natural, room), role)

    def _gutter(self, index: int, look: NodeLook) -> Line:
        gutter = self.lanes[index]
        line = [Styled(cell.glyph, self._edge_role(cell, index)) for cell in gutter.cells]
        line[2 * gutter.column] = Styled(look.glyph, look.role)
        line[-1] = Styled(" " * (2 * self.lanes.width - len(line)))
        return [*line, Styled("↑ " if gutter.has_hidden_input else "  ", "muted")]

    def _edge_role(self, cell: LaneCell, index: int) -> str:
        if cell.owner == self.cursor:
            return "bold downstream"
        reaches_cursor = cell.owner in self._related and cell.owner < index <= self.cursor
        return "bold upstream" if reaches_cursor else "edge"

    def _badge(self, row: Row) -> Line:
        if not self.badges:
            return []
        found = [self.badges[node.name] for node in nodes_of(row) if node.name in self.badges]
        if not found:
            return [Styled(" " * (BADGE_CELLS + 1))]
        text, heat = max(found, key=lambda badge: badge.heat)
        role = "bold bad" if heat > 2 * MILD else "warn" if heat > MILD else "muted"
        bar = HEAT[round(min(max(heat, 0), 1) * (len(HEAT) - 1))]
        return [Styled(f"{bar} {fit(text, BADGE_CELLS - 2)} ", role)]

    def _place(self, look: NodeLook) -> Line:
        if self.partition is None:
            return []
        state = ENGINE_STATES[
            self.engine_state(look.word) if look.role == "tensorrt" else "unbuilt"
        ]
        word = look.word[: PLACE_CELLS - 1]
        return [
            Styled(word, look.role),
            Styled(
                f" {state.glyph}".ljust(PLACE_CELLS - len(word))[: PLACE_CELLS - len(word)],
                state.role,
            ),
        ]
