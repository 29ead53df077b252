"""A drawing as Graphviz's DOT. No text from a model becomes an identifier or markup."""

import html
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby

import graphviz

from compiler.base.text import printable
from trtviz.maps.columns import JOINT
from trtviz.maps.drawing import (
    FRAME_LOOKS,
    LOOKS,
    MUTED,
    TEXT,
    Box,
    BoxLine,
    BoxStyle,
    Cluster,
    Drawing,
    Link,
)
from trtviz.maps.titles import Titles

FONT = "Helvetica,Arial,sans-serif"
GRAPH = {
    **{"fontname": FONT, "fontsize": "10", "bgcolor": "white", "pad": "0.25"},
    **{"labelloc": "t", "labeljust": "l", "nodesep": "0.22", "ranksep": "0.24"},
}
NODE = {"fontname": FONT, "fontsize": "9", "shape": "box", "margin": "0.1,0.05", "height": "0.2"}
EDGE = {"fontname": FONT, "fontsize": "8", "color": "#6b7682", "arrowsize": "0.6"}
HURRIED = {"nslimit": "1", "nslimit1": "1", "mclimit": "0.2", "splines": "line"}
HURRY_ABOVE = 600
"""Boxes. Past this, Graphviz's search for the neatest layout costs more than it gives."""
BOX_WIDTH = 120
NOTE_WIDTH = 130
TOOLTIP_LINE, TOOLTIP_BYTES = 300, 3000  # older Graphviz refuses a string of over 16 kB


def dot_source(drawing: Drawing) -> str:
    boxes = [box for column in drawing.columns for box in column]
    place = {box.key: index for index, box in enumerate(boxes)}
    settings = GRAPH | (HURRIED if len(boxes) > HURRY_ABOVE else {})
    graph = graphviz.Digraph("map", node_attr=NODE, edge_attr=EDGE, graph_attr=settings)
    numbers, titles = count(), Titles(boxes, drawing.links)
    for column in drawing.columns:
        kind = "cluster_column" if len(drawing.columns) > 1 else "column"
        with graph.subgraph(name=f"{kind}_{next(numbers)}") as inner:
            inner.attr(style="invis", label="", margin="14")
            _add_boxes(inner, column, 0, place, numbers, titles)
    holds = (edge for box in boxes for edge in titles.holds(box.key, f"n{place[box.key]}"))
    for title, below in dict.fromkeys(holds):
        graph.edge(title, below, style="invis", weight="0")
    for link in drawing.links:
        source, target, ranks = place[link.source], place[link.target], str(titles.ranks(link))
        is_spine = target == source + 1 or JOINT in (boxes[source].look, boxes[target].look)
        weight = "8" if is_spine else "1"
        graph.edge(f"n{source}", f"n{target}", **_link(link), weight=weight, minlen=ranks)
    graph.attr(label=_heading(drawing, boxes), tooltip=_tooltip([drawing.title]))
    return graph.source


def _add_boxes(
    graph: graphviz.Digraph,
    boxes: Sequence[Box],
    depth: int,
    place: Mapping[str, int],
    numbers: Iterator[int],
    titles: Titles,
) -> None:
    loose = [box for box in boxes if len(box.frames) == depth]
    framed = (box for box in boxes if len(box.frames) > depth)
    for box in loose:
        graph.node(f"n{place[box.key]}", **_box(box))
    for frame, inside in groupby(framed, lambda box: box.frames[depth]):
        # A block's name is ours, not the model's.
        name = f"_{frame.look}" if frame.look in ("repeat", "module") else frame.key
        with graph.subgraph(name=f"cluster_{next(numbers)}{name}") as cluster:
            cluster.attr(**_frame(frame))
            if frame.title:
                cluster.node(titles.names[frame], **_title(frame))
            _add_boxes(cluster, list(inside), depth + 1, place, numbers, titles)


def _frame(frame: Cluster) -> dict[str, str]:
    look = FRAME_LOOKS[frame.look]
    paint = _painted(look) | {"tooltip": _tooltip(frame.tooltip)}
    if not frame.title:  # a block that is one box
        return paint | {"label": "", "margin": "0", "penwidth": "0"}
    return paint | {"label": "", "margin": "6"}


def _title(frame: Cluster) -> dict[str, str]:
    (title, *rest), ink = frame.title, FRAME_LOOKS[frame.look].ink
    rows = [_text(title, ink, bold=True, size=10), *(_text(text, ink) for text in rest)]
    shape = {"class": "title", "shape": "plaintext", "margin": "0.03,0", "width": "0"}
    return shape | {"label": _table(rows), "tooltip": _tooltip(frame.tooltip)}


def _box(box: Box) -> dict[str, str]:
    if box.look == JOINT:
        shape = {"shape": "circle", "width": "0.26", "fixedsize": "true", "fontcolor": "white"}
        paint = _painted(BoxStyle("", MUTED, MUTED, "solid"))
        return shape | paint | {"label": f"<<b>{box.title}</b>>", "tooltip": _tooltip(box.tooltip)}
    title = _text(box.title, TEXT, bold=True, size=10)
    # Each text has a row to itself: a viewer's font may be wider than the one Graphviz measured.
    lines = [BoxLine(box.subtitle), *box.lines]
    lines = [line._replace(colour=TEXT) if box.fill else line for line in lines]
    rows = [title, *(_text(*line) for line in lines if line.text)]
    look = LOOKS[box.look]
    paint = _painted(look._replace(fill=box.fill or look.fill))
    mark = {"peripheries": "2", "penwidth": "2"} if box.marked else {}
    width = 0 if box.look == "port" else BOX_WIDTH
    return (
        paint
        | mark
        | {"label": _table(rows, width=width), "tooltip": _tooltip(box.tooltip or [box.title])}
    )


def _link(link: Link) -> dict[str, str]:
    attributes = {"tooltip": _tooltip(link.tooltip)}
    if link.label:
        attributes["label"] = _table(_text(f" {line}", TEXT) for line in link.label)
        attributes["labeltooltip"] = attributes["tooltip"]
    if link.look:
        style = "dashed" if link.look == "removed" else "bold"
        attributes |= {"color": LOOKS[link.look].ink, "style": style}
    return attributes


def _painted(look: BoxStyle) -> dict[str, str]:
    style = f"filled,{look.style}"
    return {"style": style, "fillcolor": look.fill, "color": look.ink, "penwidth": f"{look.weight}"}


def _heading(drawing: Drawing, boxes: list[Box]) -> str:
    rows = [_text(drawing.title, TEXT, bold=True, size=16)]
    for note in drawing.notes:
        rows += [_text(line, TEXT) for line in textwrap.wrap(note, NOTE_WIDTH, max_lines=6)]
    for title, looks in (("Legend", list(_legend(boxes))), ("Fill", drawing.scale)):
        rows += [_swatches(title, looks)] if looks else []
    if any(box.marked for box in boxes):
        rows.append(_text("The chosen node has a double outline.", MUTED, size=9))
    if any(box.look == JOINT for box in boxes):
        rows.append(_text("An edge that ends at a letter goes on from that letter.", MUTED, size=9))
    return _table(rows, padding=2)


def _legend(boxes: list[Box]) -> Iterator[BoxStyle]:
    frames = {frame.look for box in boxes for frame in box.frames if frame.title}
    looks, painted = {box.look for box in boxes}, any(box.fill for box in boxes)
    yield from (look for name, look in FRAME_LOOKS.items() if name in frames)
    for name, look in LOOKS.items():
        if name in looks and look.meaning:
            yield look._replace(fill="#ffffff") if painted else look


def _swatches(title: str, looks: Sequence[BoxStyle]) -> str:
    """The size is fixed, or Graphviz would stretch the row to the heading's width."""
    width = 50 + sum(18 + 5 * len(look.meaning) for look in looks)
    size = f'fixedsize="true" width="{width}" height="28" align="left"'
    name = f'<td align="left" width="40">{_text(title, MUTED, size=9)}</td>'
    row = name + "".join(map(_swatch, looks))
    return f'<table border="0" cellspacing="3" cellpadding="2" {size}><tr>{row}</tr></table>'


def _swatch(look: BoxStyle) -> str:
    style = ' style="dashed"' if "dashed" in look.style else ""
    paint = f'bgcolor="{look.fill}" color="{look.ink}" border="{max(look.weight, 1):.0f}"{style}'
    return f"<td {paint}>{_text(look.meaning, TEXT, size=9)}</td>"


def _table(rows: Iterable[str], padding: int = 0, width: int = 0) -> str:
    cell = f'<td align="left" width="{width}">' if width else '<td align="left">'
    body = "".join(f"<tr>{cell}{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>>'


def _text(text: str, colour: str, bold: bool = False, size: int = 0) -> str:
    """Graphviz expands ``\\N`` even in HTML, and some versions trip over a lone ``]``."""
    safe = html.escape(printable(text)).replace("\\", "\\\\").replace("]", "&#93;") or " "
    sized = f' point-size="{size}"' if size else ""
    return f'<font color="{colour}"{sized}>{f"<b>{safe}</b>" if bold else safe}</font>'


def _tooltip(lines: Iterable[str]) -> str:
    """Graphviz reads the backslashes in a tooltip twice."""
    text = "\n".join(printable(line)[:TOOLTIP_LINE] for line in lines)
    text = text.encode()[:TOOLTIP_BYTES].decode(errors="ignore")
    safe = text.replace("&", "&amp;").replace("\\", "\\\\\\\\").replace("\n", "&#10;")
    return graphviz.nohtml(safe.replace('"', "&quot;") or " ")
