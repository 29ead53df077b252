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
    """The widths that name, op and value want, judged by a sample less its outliers."""
    # An odd step, so that it does not fall in with a model's layers.
    nodes = [row for row in rows[:: len(rows) // SAMPLE | 1] if isinstance(row, Node)]
    cells = [(node.name, node.short_op, brief(node.value, MOST_WITH_NAMES - 1)) for node in nodes]
    sizes = [sorted(len(texts[at]) for texts in cells) or [0] for at in range(3)]
    usual = (column[len(column) * 19 // 20] + 1 for column in sizes)
    is_dynamic = any(any(node.value.expressions()) for node in nodes)
    limits = (*MOST[:2], MOST_WITH_NAMES) if is_dynamic else MOST
    return tuple(min(max(size, least), most) for size, least, most in zip(usual, LEAST, limits))


@cache
def columns_for(natural: tuple[int, ...], width: int) -> Columns:
    name, op, value = natural
    while name + op + value + 3 * GAP > width and max(name, op, value) > 4:
        # A name mostly repeats its op, so the op gives way first.
        if op + 5 >= max(name, value) and op > 4:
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
