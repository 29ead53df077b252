"""The formats of a map, and how a file of each begins."""

import re
from pathlib import Path

from compiler.base.errors import InputError
from compiler.base.outputs import FileKind, head

BEGINNINGS = {
    "svg": rb"\s*(<[?!][^>]*>\s*)*<svg",
    "dot": rb"digraph\b",
    "png": rb"\x89PNG",
    "pdf": rb"%PDF",
}
FORMATS = tuple(BEGINNINGS)


def format_of(path: Path) -> str:
    name = path.suffix.lower().lstrip(".")
    if name not in FORMATS:
        raise InputError(f"{path} must end in .svg, .dot, .png or .pdf, which picks the format.")
    return name


def map_kind(path: Path) -> FileKind:
    name = format_of(path)
    return FileKind(f"a map in {name.upper()}", lambda old: re.match(BEGINNINGS[name], head(old)))
