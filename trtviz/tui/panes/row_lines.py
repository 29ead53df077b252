"""The text of a node's row and a fold's row, to the right of the gutter."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from compiler.base.text import plural
from compiler.graph.size_names import brief
from compiler.graph.snapshot import Node
from compiler.partition.result import Partition
from trtviz.tui.kit.lines import Line, Styled, fit, fit_end
from trtviz.tui.model.listing import Fold, Row
from trtviz.tui.model.placement import IN_TENSORRT, UNPLACED, NodeLook

SAMPLE = 200
GAP = 2
LEAST = (16, 12, 16)
MOST = (26, 16, 24)
MOST_WITH_NAMES = 36
"""For a value whose sizes have names, such as ``f32[input_ids.0,input_ids.1,384]``."""
MODULE_CELLS = 14
SOURCE_CELLS = 26


class Columns(NamedTuple):
    name: int
    op: int
    value: int
    rest: int


def natural_widths(rows: Sequence[Row]) -> tuple[int, ...]:
    """The widths that name, op and value want, judged by a sample less its outliers.

    Last comes the width that dynamic values need with the example's sizes in the place of names.
    """
    # An odd step, so that it does not fall in with a model's layers.
    nodes = [row for row in rows[:: len(rows) // SAMPLE | 1] if isinstance(row, Node)]
    cells = [(n.name, n.short_op, brief(n.value, MOST_WITH_NAMES - 1)) for n in nodes]
    usual = (_usual_width([texts[at] for texts in cells]) for at in range(3))
    dynamic = [brief(node.value, 0) for node in nodes if any(node.value.expressions())]
    limits = (*MOST[:2], MOST_WITH_NAMES) if dynamic else MOST
    widths = (min(max(size, least), most) for size, least, most in zip(usual, LEAST, limits))
    return *widths, min(_usual_width(dynamic), MOST[2])


def _usual_width(texts: list[str]) -> int:
    lengths = sorted(map(len, texts)) or [0]
    return lengths[len(lengths) * 19 // 20] + 1


@cache
def columns_for(natural: tuple[int, ...], width: int) -> Columns:
    name, op, value, with_examples = natural
    while name + op + value + 3 * GAP > width and max(name, op, value) > 4:
        # A name mostly repeats its op, so the op gives way first. Together they hold a long name.
        is_value_tight = value <= with_examples and name + op > LEAST[0]
        if op > 4 and (is_value_tight or op + 5 >= max(name, value)):
            op -= 1
        elif name + 5 >= value and name > 4:
            name -= 1
        else:
            value -= 1
    return Columns(name, op, value, width - name - op - value - 3 * GAP)


def node_cells(node: Node, columns: Columns, name_role: str) -> Line:
    value = fit(brief(node.value, columns.value), columns.value)
    line = [*_name_and_op(node, columns, name_role), Styled(value)]
    line.append(Styled(" " * GAP))
    rest, frame = columns.rest - GAP, node.origin.source
    source_cells = SOURCE_CELLS if rest >= 3 * MODULE_CELLS + SOURCE_CELLS else 0
    if rest >= MODULE_CELLS:
        line.append(Styled(fit_end(node.origin.module, rest - source_cells), "muted"))
    if source_cells and frame:
        line.append(Styled(" " * GAP + fit_end(frame.short, source_cells - GAP), "muted"))
    return line


def _name_and_op(node: Node, columns: Columns, role: str) -> Line:
    op, width = node.short_op if node.kind == "op" else node.kind, columns.name + GAP + columns.op
    # Where either would be cut short, an op that the name spells out leaves it the room.
    if (len(node.name) > columns.name or len(op) > columns.op) and node.name.startswith(op):
        texts = fit(node.name, width), ""
    else:
        texts = fit(node.name, columns.name) + " " * GAP, fit(op, columns.op)
    name = texts[0].rstrip()
    return [Styled(name, role), Styled(texts[0][len(name) :] + texts[1] + " " * GAP, "muted")]


def fold_cells(fold: Fold, name_role: str) -> Line:
    group, last = fold.group, fold.nodes[-1]
    return [
        Styled(group.title, f"bold {name_role}"),
        Styled(f" ×{group.times}" if group.times > 1 else "", "bold key"),
        Styled(f"  {plural(len(fold.nodes), 'node')}", "muted"),
        Styled(f"  {brief(last.value)}"),
    ]


def fold_look(fold: Fold, partition: Partition | None) -> NodeLook:
    if partition is None:
        return UNPLACED._replace(glyph="⊞")
    if outside := sum(node.name in partition.reasons for node in fold.nodes):
        return NodeLook("⊞", "torch", f"{outside:,} PyTorch")
    blocks = {block.short_name for n in fold.nodes if (block := partition.block_of.get(n.name))}
    word = next(iter(blocks)) if len(blocks) == 1 else plural(len(blocks), "engine")
    return NodeLook("⊞", IN_TENSORRT.role, word)
