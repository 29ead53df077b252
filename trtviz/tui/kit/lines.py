"""Styled text as plain data. It is never parsed as markup, so a model's text shows literally."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from compiler.base.text import printable

WORD = re.compile(r"[^ ]+?\((?=[^ )])|[^ ]+ ?| ")
"""A line may break after a space, or after the bracket that opens a call."""


class Styled(NamedTuple):
    text: str
    role: str = ""
    """See ``theme.style_of``."""
    action: str = ""
    """A Textual action that a click runs. Quote a model's text in it with ``!r``."""


Line = list[Styled]


def plain(line: Iterable[Styled]) -> str:
    return printable("".join([span.text for span in line]))


def width_of(line: Iterable[Styled]) -> int:
    return cell_len(plain(line))


def fit(text: str, width: int) -> str:
    """Exactly ``width`` cells: padded, or cut short with an ellipsis."""
    text = printable(text)
    if text.isascii() and len(text) <= width:
        return text.ljust(width)
    if cell_len(text) > width > 0:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, max(width, 0))


def fit_end(text: str, width: int) -> str:
    """Like ``fit``, for text whose end says the most, such as a path."""
    return fit(text if len(text) <= width else "…" + text[len(text) - width + 1 :], width)


def clip(line: Line, width: int) -> Line:
    """The line, printable and exactly ``width`` cells wide."""
    whole = "".join([span.text for span in line])
    if whole.isprintable() and (spare := width - cell_len(whole)) >= 0:
        return [*line, Styled(" " * spare)]
    clipped, overflows = Line(), width_of(line) > width
    for text, role, action in line:
        size = cell_len(text := printable(text))
        if overflows and size >= width:
            return [*clipped, Styled(fit(text + " ", width), role, action)]
        clipped.append(Styled(text, role, action))
        width -= size
    return [*clipped, Styled(" " * width)]


def spread(left: Line, right: Line, width: int) -> Line:
    """One part at each end. The left one gives way."""
    return [*clip(left, max(width - width_of(right), 0)), *right]


def joined(parts: Iterable[Line], separator: str = " · ") -> Line:
    return [span for part in parts for span in (Styled(separator, "faint"), *part)][1:]


def wrap(line: Line, width: int) -> list[Line]:
    """If the first span ends in two spaces, it is a label, and the rest hangs beside it."""
    if width_of(line) <= width:
        return [line]
    hangs = line[0].text.endswith("  ") and (indent := width_of(line[:1])) <= width // 2
    indent = indent if hangs else 0
    rows, room = [line[:1] if hangs else []], width - indent
    for word in _words(line[1:] if hangs else line, max(room, 2)):
        if cell_len(word.text.rstrip()) > room:
            rows.append([Styled(" " * indent)])
            room = width - indent
        rows[-1].append(
            word._replace(text=word.text.rstrip() if cell_len(word.text) > room else word.text)
        )
        room -= cell_len(word.text)
    return rows


def keyed(key: str, label: str, action: str = "") -> Line:
    """A key and what it does."""
    return [Styled(key, "bold key", action), Styled(f" {label}", "muted", action)]


def _words(line: Line, width: int) -> Iterator[Styled]:
    for span in line:
        for word in WORD.findall(printable(span.text)):
            yield from (Styled(piece, span.role, span.action) for piece in _pieces(word, width))


def _pieces(word: str, width: int) -> list[str]:
    """A word that fits no line breaks between the parts of a name or path, or else anywhere."""
    if cell_len(word.rstrip()) <= width:
        return [word]
    return [piece for part in re.split(r"(?<=[_./])", word) for piece in chop_cells(part, width)]
