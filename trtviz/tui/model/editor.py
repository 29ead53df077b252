"""The command that opens a node's source line. The path and the line come from the model file."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from compiler.base.errors import InputError
from compiler.graph.origin import Frame

LARGEST_SOURCE = 10_000_000
LINE_SYNTAXES = {
    ("--goto", "{file}:{line}"): "code code-insiders codium vscodium cursor windsurf",
    ("{file}:{line}",): "subl sublime_text hx helix zed zeditor",
    ("--line", "{line}", "{file}"): "pycharm charm idea clion kate kwrite mate xed",
}
USUAL_SYNTAX = ("+{line}", "{file}")
"""That of vi, nano, emacs, micro, gedit and most others."""


def editor_command(frame: Frame, model: Path) -> list[str]:
    """The words to run, with no shell. The path is absolute, so no editor takes it for a flag."""
    editor = _editor()
    path, line = _located(frame, (Path.cwd(), model.absolute().parent))
    names = {Path(word).stem.lower().removesuffix("64") for word in editor}  # `env X=1 code` too
    known = (syntax for syntax, editors in LINE_SYNTAXES.items() if names & {*editors.split()})
    return [*editor, *(word.format(file=path, line=line) for word in next(known, USUAL_SYNTAX))]


def _editor() -> list[str]:
    text = os.environ.get("EDITOR", "").strip() or os.environ.get("VISUAL", "").strip()
    if not text:
        raise InputError("No editor is set. Start trtviz with one, as in `EDITOR=vim trtviz ...`.")
    try:
        return [text] if os.path.isfile(text) else shlex.split(text)  # noqa: PTH113  (never raises)
    except ValueError as error:
        raise InputError(f"Cannot read EDITOR={text}: {error}. Mend its quotes.") from error


def _located(frame: Frame, folders: Iterable[Path]) -> tuple[Path, int]:
    """The file as it was named; or else one in ``folders`` that ends alike and has the line."""
    if frame.file.isprintable():
        named = Path(frame.file).absolute()
        if (lines := _lines(named)) is not None:
            line = _nearest(frame, lines)
            if line or named.suffix == ".py":  # a model file cannot have just any file opened
                return named, line or frame.line
        for path in _moved(frame.file, folders):
            if line := _nearest(frame, _lines(path) or []):
                return path, line
    raise InputError(
        f"{frame.file} is no Python source on this machine. Start trtviz in the project's folder, "
        "where it looks for the same file."
    )


def _moved(file: str, folders: Iterable[Path]) -> Iterator[Path]:
    parts = PurePosixPath(file.replace("\\", "/").lstrip("/")).parts
    return (folder.joinpath(*parts[start:]) for folder in folders for start in range(len(parts)))


def _lines(path: Path) -> list[str] | None:
    with suppress(OSError):
        if path.is_file() and 0 < path.stat().st_size <= LARGEST_SOURCE:
            return path.read_text(errors="replace").split("\n")
    return None


def _nearest(frame: Frame, lines: list[str]) -> int | None:
    """Where the line is now: the file may have been edited since the export."""
    found = [n for n, text in enumerate(lines, 1) if frame.code and text.strip() == frame.code]
    return min(found, key=lambda number: abs(number - frame.line), default=None)
