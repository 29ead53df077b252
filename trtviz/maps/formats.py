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
    "html": rb"<!doctype html>\s*<!-- A trtviz map",
    "graphml": rb"\s*(<[?!][^>]*>\s*)*<graphml",
}
FORMATS = tuple(BEGINNINGS)
PICTURES = ("svg", "dot", "png", "pdf")
ENDINGS = ".svg, .dot, .png, .pdf, .html or .graphml"


def format_of(path: Path) -> str:
    name = path.suffix.lower().lstrip(".")
    if name not in FORMATS:
        raise InputError(f"{path} must end in {ENDINGS}, which picks the format.")
    return name


def map_kind(path: Path) -> FileKind:
    name = format_of(path)
    return FileKind(f"a map in {name.upper()}", lambda old: re.match(BEGINNINGS[name], head(old)))
