"""The whole model in one line: tall where it is in TensorRT, and low where it is in PyTorch."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from compiler.partition.result import Partition
from trtviz.tui.kit.line_view import LineView
from trtviz.tui.kit.lines import Line, Styled
from trtviz.tui.model.placement import look_of
from trtviz.tui.model.workspace import Workspace

LEVELS = "▁▂▃▄▅▆▇█"


class StripCell(NamedTuple):
    """One cell."""

    start: int
    """Its first node, counted through the blocks in order."""
    share: float
    """How much of it is in TensorRT."""
    target: str
    """Where a click goes: its first fallback, or else its first node."""
    block: str


class PartitionStrip(LineView):
    DEFAULT_CSS = "PartitionStrip { height: 1; }"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.selected = workspace, ""
        self._drawn: tuple[Partition, int, list[StripCell], list[str]] | None = None

    def line(self, index: int, width: int) -> Line:
        partition = self.workspace.partition
        if partition is None or not partition.blocks or not self.workspace.is_settled:
            return [Styled("░" * width, "faint")]
        if self._drawn is None or self._drawn[0] is not partition or self._drawn[1] != width:
            names = [name for block in partition.blocks for name in block.nodes]
            self._drawn = partition, width, pieces_of(partition, names, width), names
        pieces, names = self._drawn[2:]
        position = names.index(self.selected) if self.selected in partition.block_of else -1
        here = bisect_right(pieces, position, key=lambda p: p.start) - 1
        return [self._span(partition, piece, cell == here) for cell, piece in enumerate(pieces)]

    def _span(self, partition: Partition, piece: StripCell, is_selected: bool) -> Styled:
        action, share = f"screen.fallback({piece.target!r})", piece.share
        if share and self.workspace.engine_state(piece.block) == "failed":
            return Styled("✗", "bold paper on " + ("ink" if is_selected else "bad"), action)
        if share in (0, 1):
            look = look_of(partition.snapshot[piece.target], partition)
            colour = "ink" if is_selected else look.role
            # The background fills the seams that some fonts leave between full blocks.
            return (
                Styled("█", f"{colour} on {colour}", action)
                if share
                else Styled("▂", colour, action)
            )
        glyph = LEVELS[min(int(share * len(LEVELS)), len(LEVELS) - 3)]
        above = "paper" if self.app.no_color else "torch"  # in grey, the two colours are alike
        return Styled(glyph, f"{'ink' if is_selected else 'tensorrt'} on {above}", action)


def pieces_of(partition: Partition, names: list[str], width: int) -> list[StripCell]:
    """Each block gets a cell at least, if there are enough. Otherwise cells mix blocks."""
    sizes = [len(block.nodes) for block in partition.blocks]
    if len(sizes) > width:
        starts = [len(names) * cell // width for cell in range(width)]
    else:
        firsts, spare = [0, *accumulate(sizes)], width - len(sizes)
        edges = [index + spare * first // len(names) for index, first in enumerate(firsts)]
        starts = [
            first + size * cell // (right - left)
            for first, size, left, right in zip(firsts, sizes, edges, edges[1:])
            for cell in range(right - left)
        ]
    spans = zip(starts, [*starts[1:], len(names)])
    return [_piece(partition, start, names[start : max(end, start + 1)]) for start, end in spans]


def _piece(partition: Partition, start: int, names: list[str]) -> StripCell:
    outside = list(filter(partition.reasons.__contains__, names))
    share, target = 1 - len(outside) / len(names), (outside or names)[0]
    return StripCell(start, share, target, partition.block_of[names[0]].name)
