"""A map as plain data: what is in it, with no word on where."""

from typing import NamedTuple


class BoxStyle(NamedTuple):
    """How a box is drawn. Looks differ in outline or in words too, never in colour alone."""

    meaning: str
    """For the legend. A look that explains itself has none."""
    fill: str
    ink: str
    style: str = "rounded"
    weight: float = 1.0


# The inks are from Okabe and Ito's palette for colour-blind readers, darkened for use as text.
LOOKS = {
    "tensorrt": BoxStyle("in TensorRT", "#ffffff", "#0068a3"),
    "engine": BoxStyle("TensorRT engine", "#dcecf8", "#0068a3"),
    "blocker": BoxStyle("blocker, in PyTorch", "#fde3d0", "#b34700", "solid", 2.0),
    "stranded": BoxStyle("stranded in PyTorch", "#fdf6d3", "#7d6400", "dashed"),
    "plain": BoxStyle("", "#f4f6f8", "#56616c"),
    "added": BoxStyle("+ added", "#d9ecf9", "#0068a3", "rounded", 2.0),
    "removed": BoxStyle("− removed", "#fde3d0", "#b34700", "dashed"),
    "changed": BoxStyle("~ changed", "#fdf6d3", "#7d6400", "solid"),
    "same": BoxStyle("unchanged", "#f4f6f8", "#77818b"),
    "port": BoxStyle("", "#e6e9ec", "#e6e9ec"),
}
FRAME_LOOKS = {
    "tensorrt": LOOKS["engine"],
    "torch": BoxStyle("PyTorch block", "#fff6ef", "#b34700", "solid"),
    "module": BoxStyle("module", "#f7f9fb", "#56616c", "rounded", 0.5),
    "repeat": BoxStyle("×N: one of N repeats", "#ffffff", "#56616c", "rounded,dashed"),
}
TEXT, MUTED = "#1b2026", "#56616c"


class BoxLine(NamedTuple):
    text: str
    colour: str = MUTED
    bold: bool = False


class Cluster(NamedTuple):
    """A cluster around neighbouring boxes: a block, a module, or one instance of a repeat."""

    key: str
    look: str
    title: tuple[str, ...]
    tooltip: tuple[str, ...] = ()


class Box(NamedTuple):
    key: str
    look: str
    title: str
    subtitle: str = ""
    lines: tuple[BoxLine, ...] = ()
    tooltip: tuple[str, ...] = ()
    frames: tuple[Cluster, ...] = ()
    """Outermost first."""
    fill: str = ""
    """An overlay's colour, in place of the look's."""
    marked: bool = False


class Link(NamedTuple):
    source: str
    target: str
    label: tuple[str, ...] = ()
    tooltip: tuple[str, ...] = ()
    look: str = ""
    """``added`` or ``removed``, in a diff."""


class Drawing(NamedTuple):
    title: str
    notes: tuple[str, ...]
    scale: tuple[BoxStyle, ...]
    """The legend of the overlay."""
    columns: list[list[Box]]
    links: list[Link]
