"""Deciding, before any work, whether an output may take the place of what is at its path."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from compiler.base.errors import InputError
from compiler.base.files import is_stream, real_path, unwritable

HEAD_BYTES = 1 << 20


class Occupied(InputError):
    """The path holds a file that only ``force`` may replace."""


class FileKind(NamedTuple):
    """What an output is. It may replace another of its kind."""

    title: str
    recognises: Callable[[Path], object]
    """True for a file of this kind. It may raise an OSError or a ValueError for any other."""


class FolderKind(NamedTuple):
    """An output that is several files. It may replace only those that trtviz put there."""

    title: str
    writes: Callable[[str], object]
    """True for each name that it may write."""
    own_files: Callable[[Path], Collection[str]]
    """The names of the files that an earlier output of this kind left in a folder."""


Kind = FileKind | FolderKind


@dataclass(frozen=True)
class Guard:
    """Refuses outputs that would cost the user a file. Not even ``force`` replaces an input."""

    inputs: tuple[Path, ...] = ()
    force: bool = False

    @classmethod
    def of(cls, named: Iterable[Path], *paths: Path | None, force: bool = False) -> Self:
        """For a run that reads ``paths``, and the files that its settings have ``named``."""
        return cls((*filter(None, paths), *named), force)

    def check(self, path: Path, kind: Kind) -> None:
        try:
            # `missing/../model.pt2` does not exist, yet a write to it would reach the model.
            path = path if path.exists() or ".." not in path.parts else real_path(path)
            if isinstance(kind, FolderKind):
                self._check_folder(path, kind)
            elif self._needs_recognising(path) and not is_of_kind(path, kind):
                raise Occupied(f"{path} exists, and is not {kind.title}. Choose another name.")
        except OSError as error:
            raise unwritable(path, error.strerror or str(error)) from error

    def _check_folder(self, folder: Path, kind: FolderKind) -> None:
        _check_can_be_made(folder)
        names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
        taken = [n for n in names if kind.writes(n) and self._needs_recognising(folder / n)]
        own = kind.own_files(folder) if taken else ()
        if foreign := [name for name in taken if name not in own]:
            raise Occupied(
                f"{folder / foreign[0]} is not as trtviz wrote it for {kind.title}, and would be "
                "replaced. Choose another folder."
            )

    def _needs_recognising(self, path: Path) -> bool:
        """Whether only its kind can excuse replacing this file. Raises where nothing can."""
        if path.is_dir():
            raise unwritable(path, "Is a directory")
        if not path.exists():
            _check_can_be_made(real_path(path).parent, path)
            return False
        if path.is_file():
            self._check_is_no_input(path)
        if is_stream(path):
            return False
        if not os.access(path, os.W_OK):
            raise unwritable(path, "Permission denied")
        return not self.force and path.stat().st_size > 0

    def _check_is_no_input(self, path: Path) -> None:
        for source in self.inputs:
            if is_same_file(path, source):
                name = f"{path} is" if path == source else f"{path} is {source},"
                raise InputError(
                    f"{name} an input of this run, so it is never replaced. Write elsewhere."
                )


def check_distinct(outputs: Iterable[tuple[Path, Kind]]) -> None:
    """Refuse outputs of one run of which one would replace another."""
    files = [(path, kind) for path, kind in outputs if not is_stream(path)]
    for index, (path, _) in enumerate(files):
        for other, kind in files[:index] + files[index + 1 :]:
            is_inside = isinstance(kind, FolderKind) and kind.writes(path.name)
            if is_same_file(path, other) or (is_inside and is_same_file(path.parent, other)):
                raise InputError(f"Two outputs would be written to {path}. Give each its own.")


def is_of_kind(path: Path, kind: FileKind) -> bool:
    try:
        return path.is_file() and bool(kind.recognises(path))
    except (OSError, ValueError, RecursionError, InputError):
        return False


def is_same_file(first: Path, second: Path) -> bool:
    """Through any link or spelling, and whether or not they exist yet."""
    with suppress(OSError):
        return first.samefile(second)
    return real_path(first) == real_path(second)


def head(path: Path) -> bytes:
    """Enough of a file to tell its kind, however large it is."""
    with path.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def unchanged_files(folder: Path, checksums: Mapping[str, int]) -> list[str]:
    """The names in ``checksums`` of files in ``folder`` that still have their CRC-32."""
    found = (path for path in folder.iterdir() if path.name in checksums and path.is_file())
    return [path.name for path in found if checksum_of(path) == checksums[path.name]]


def remove_outdated(folder: Path, earlier: Mapping[str, int], written: Collection[str]) -> None:
    """Remove what an earlier output listed and this one lacks, unless it has been changed since."""
    outdated = {name: checksum for name, checksum in earlier.items() if name not in written}
    with suppress(OSError):
        for name in unchanged_files(folder, outdated):
            (folder / name).unlink()


def checksum_of(path: Path) -> int:
    checksum = 0
    with path.open("rb") as stream:
        while chunk := stream.read(HEAD_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _check_can_be_made(folder: Path, output: Path | None = None) -> None:
    real = real_path(folder)
    nearest = next(place for place in (real, *real.parents) if place.exists())
    if not nearest.is_dir():
        raise unwritable(output or folder, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise unwritable(output or folder, "Permission denied")
