"""The members of a .pt2 that is in no file, such as those of a module in the caller's memory."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from compiler.base.errors import InputError
from compiler.pt2.archive import Archive

PROGRAM = "model"
GRAPH = f"models/{PROGRAM}.json"
SAMPLE_INPUTS = f"data/sample_inputs/{PROGRAM}.pt"
WEIGHT_FOLDERS = ("weights", "constants")


class Contents(NamedTuple):
    path: Path
    """What the model is called in messages. Nothing need be there."""
    identity: str
    sizes: Mapping[str, int]
    read: Callable[[str], bytes | memoryview] | None
    """Gives a member, or raises if it has changed. None on the way to another process."""
    digests: Mapping[str, str] = {}
    """Of the members that are a live tensor's bytes. Each read of one is a new copy."""


class MemberWanted(NamedTuple):
    """The worker's request for one member of a model that only the front holds."""

    name: str


class MemoryArchive(Archive):
    """Asks for each member when it is read, and keeps none."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.path, self.identity = contents, contents.path, contents.identity
        self.root, self.program = "", PROGRAM
        self.members = {name: _member(name, size) for name, size in contents.sizes.items()}
        self._is_intact = True

    def close(self) -> None:
        """Let go of the model. A compiled module may outlive it, and still refer to this."""
        self.contents, self._is_intact = self.contents._replace(read=self._refuse), False

    def is_current(self) -> bool:
        return self._is_intact

    def is_intact(self) -> bool:
        return self._is_intact

    def view(self, name: str) -> memoryview:
        self._required(name)
        assert self.contents.read is not None
        try:
            return memoryview(self.contents.read(name))
        except InputError:
            self._is_intact = False
            raise

    def read(self, name: str) -> bytes:
        return bytes(self.view(name))

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        buffer[:] = self.view(name)[start : start + len(buffer)]

    def read_bounded(self, name: str, limit: int) -> bytes:
        """Nothing here is packed, so no member is larger than what is in memory already."""
        return self.read(name)

    def extent(self, name: str) -> None:
        """No member lies at an offset in a file."""

    def write(self, path: Path) -> None:
        """Write a .pt2 that torch can load too, with one member in memory at a time."""
        with zipfile.ZipFile(path, "w") as written:
            for name in self.members:
                written.writestr(f"{PROGRAM}/{name}", self.view(name))

    def _refuse(self, name: str) -> bytes:
        raise InputError(f"{self.path} has been closed. Open it again.")


def index_of(folder: str, program: str = PROGRAM) -> str:
    """The member that lists the weights in one of ``WEIGHT_FOLDERS``."""
    return f"data/{folder}/{program}_{folder}_config.json"


def _member(name: str, size: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.file_size, member.CRC = size, 0
    return member
