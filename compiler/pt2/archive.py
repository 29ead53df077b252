"""A .pt2 as a zip file: what it holds, within limits. Nothing in it is run."""

from __future__ import annotations

import json
import os
import re
import struct
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from compiler.base.errors import InputError, did_you_mean
from compiler.base.text import listed, scaled
from compiler.pt2.other_formats import describe_file, describe_zip

MAX_NODES = 500_000
MAX_JSON_BYTES = 1_000_000_000
MAX_JSON_ITEMS = 60_000_000
MAX_INFLATED_BYTES = 64_000_000_000
MAX_EXPANSION = 200
"""How many times larger than its stored form a graph's JSON may be; real ones reach about 40."""
SMALL_BYTES = 50_000_000
"""What may be unpacked however well it was packed."""
BYTES_PER_ITEM = 4
"""Parsed, a value takes 70 bytes or so. A real graph spends about 25 on writing each."""
PROGRAM = re.compile(r"(.*/)?models/([^/]+)\.json")
ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OSError, RuntimeError, ValueError, OverflowError),
)
CHUNK_BYTES = 1 << 20
NODE_KEY = b'"target"'
LOCAL_HEADER = struct.Struct("<4s22xHH")


class _FileStatus(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike ``modified``, this also moves when the file is renamed or unlinked."""
    inode: int


class Archive:
    """An open .pt2. It keeps reading the same content if the path is given to another file."""

    def __init__(self, path: Path, program: str = "") -> None:
        self.path = path
        self._zip = _open_zip(path)
        self.members = {m.filename.replace("\\", "/"): m for m in self._zip.infolist()}
        self._status = _status(os.fstat(self.fileno()))
        self._checked: set[str] = set()
        try:
            self.root, self.program = self._choose(program)
            self._check_packing()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._zip.close()

    def fileno(self) -> int:
        if self._zip.fp is None:
            raise InputError(f"{self.path} has been closed. Open it again.")
        return self._zip.fp.fileno()

    @cached_property
    def identity(self) -> str:
        """Differs whenever the content does: the checksums, the size and the times of change.

        Kept profiles are filed under it, so its text must not change.
        """
        checksums = zlib.crc32(repr([(m.CRC, m.file_size) for m in self.members.values()]).encode())
        return f"{self.program}:{checksums}:{tuple(self._status)}"

    def is_current(self) -> bool:
        try:
            return _status(self.path.stat()) == self._status
        except OSError:
            return False

    def is_intact(self) -> bool:
        """False once this very file has been written to; renaming another over it does no harm."""
        now = _status(os.fstat(self.fileno()))
        return now.size == self._status.size and now.modified == self._status.modified

    def member(self, name: str) -> zipfile.ZipInfo | None:
        return self.members.get(self.root + name)

    def read(self, name: str) -> bytes:
        member = self._required(name)
        try:
            data = self._content(member)
        except ZIP_ERRORS as error:
            raise self.damaged(f"{name} cannot be unpacked ({error})") from error
        if not self.is_intact():
            raise self.changed()
        return data

    def read_into(self, name: str, start: int, buffer: memoryview) -> None:
        """Fill ``buffer`` from ``start`` in a member. Its first read checks the whole member."""
        extent = self.extent(name)
        if extent is None:
            buffer[:] = memoryview(self.read(name))[start : start + len(buffer)]
            return
        offset, size = extent
        self._fill(name, buffer, offset + start)
        # torch can leave checksums out
        if name not in self._checked and (wanted := self._required(name).CRC):
            found = zlib.crc32(buffer) if len(buffer) == size else self._checksum(name, *extent)
            if found != wanted:
                raise self.damaged(f"{name} fails its checksum")
            self._checked.add(name)
        if not self.is_intact():
            raise self.changed()

    def read_bounded(self, name: str, limit: int) -> bytes:
        """Read a member that is wanted whole, unless it is over ``limit`` or packed like a bomb."""
        member = self._required(name)
        if member.file_size > limit:
            raise self.over_limit(f"holds more than {scaled(limit, 'B')} in {name}")
        packed = min(member.compress_size, self._status.size)
        if member.file_size > MAX_EXPANSION * packed + SMALL_BYTES:
            raise self.over_limit(f"holds {name}, which unpacks more than {MAX_EXPANSION}-fold")
        return self.read(name)

    def read_json(self, name: str) -> Any:
        data = self.read_bounded(name, MAX_JSON_BYTES)
        self._check_counts(data)
        try:
            return json.loads(data)
        except RecursionError as error:
            raise self.over_limit("holds JSON that is nested too deeply") from error
        except ValueError as error:
            raise self.damaged(f"{name} is not JSON ({error})") from error

    def extent(self, name: str) -> tuple[int, int] | None:
        """The offset and size of a member that is stored as it is, and can be read in part."""
        member = self._required(name)
        return None if member.compress_type else (self._data_offset(member), member.file_size)

    def changed(self) -> InputError:
        return changed(self.path)

    def damaged(self, detail: str) -> InputError:
        if not self.is_intact():
            return self.changed()
        return InputError(f"{self.path} is damaged: {detail}. Copy or export it again.")

    def over_limit(self, detail: str) -> InputError:
        return InputError(
            f"{self.path} {detail}, which is over the limit. Export a part of the model."
        )

    def _check_packing(self) -> None:
        packed = [member for member in self.members.values() if member.compress_type]
        if any(member.compress_type != zipfile.ZIP_DEFLATED for member in packed):
            raise InputError(
                f"{self.path} is packed by a method that torch does not read either. Zip it again "
                "with deflate, or with no compression."
            )
        if sum(member.file_size for member in packed) > MAX_INFLATED_BYTES:
            raise self.over_limit(f"unpacks to more than {scaled(MAX_INFLATED_BYTES, 'B')}")

    def _check_counts(self, data: bytes) -> None:
        """Counted in the text, since parsing is what takes the memory."""
        if len(data) > MAX_NODES * len(NODE_KEY) and data.count(NODE_KEY) > MAX_NODES:
            raise self.over_limit(f"has more than {MAX_NODES:,} nodes")
        limit = min(MAX_JSON_ITEMS, max(len(data), SMALL_BYTES) // BYTES_PER_ITEM)
        if len(data) > limit and sum(map(data.count, b",[{")) > limit:
            raise self.over_limit(
                f"holds more than {limit:,} values in {scaled(len(data), 'B')} of JSON"
            )

    def _content(self, member: zipfile.ZipInfo) -> bytes:
        if not member.compress_type:
            offset = self._data_offset(member)
            if member.CRC == 0:  # torch can leave checksums out
                return os.pread(self.fileno(), member.file_size, offset)
        with self._zip.open(member) as stream:
            return stream.read(member.file_size)

    def _fill(self, name: str, buffer: memoryview, offset: int) -> None:
        """Fill the buffer, in as many reads as it takes: one gives 2 GB at most."""
        while buffer:
            try:
                count = os.preadv(self.fileno(), [buffer], offset)
            except OSError as error:
                raise self.damaged(f"{name} cannot be read ({error.strerror})") from error
            if not count:
                raise self.damaged(f"{name} is cut short")
            buffer, offset = buffer[count:], offset + count

    def _checksum(self, name: str, offset: int, size: int) -> int:
        checksum, room = 0, memoryview(bytearray(min(size, CHUNK_BYTES)))
        for done in range(0, size, CHUNK_BYTES):
            chunk = room[: size - done]
            self._fill(name, chunk, offset + done)
            checksum = zlib.crc32(chunk, checksum)
        return checksum

    def _required(self, name: str) -> zipfile.ZipInfo:
        if member := self.member(name):
            return member
        raise self.damaged(f"{name} is missing")

    def _data_offset(self, member: zipfile.ZipInfo) -> int:
        is_inside = 0 <= member.header_offset < self._status.size
        header = (
            os.pread(self.fileno(), LOCAL_HEADER.size, member.header_offset) if is_inside else b""
        )
        if len(header) < LOCAL_HEADER.size or not header.startswith(b"PK\x03\x04"):
            raise self.damaged(f"{member.filename} has no header")
        _, name_length, extra_length = LOCAL_HEADER.unpack(header)
        offset = member.header_offset + LOCAL_HEADER.size + name_length + extra_length
        if offset + member.file_size > self._status.size:
            raise self.damaged(f"{member.filename} is cut short")
        return offset

    def _choose(self, program: str) -> tuple[str, str]:
        matches = (PROGRAM.fullmatch(name) for name in self.members if "__MACOSX/" not in name)
        roots = {found[2]: found[1] or "" for found in matches if found}
        # Files that the user saved beside the program may be called models/x.json too.
        roots = {n: r for n, r in roots.items() if r + "archive_format" in self.members} or roots
        if not roots:
            raise InputError(f"{self.path} {describe_zip(list(self.members))}")
        if not program and len(roots) == 1:
            program = next(iter(roots))
        if program not in roots:
            problem = f"has no program {program!r}" if program else "holds several programs"
            raise InputError(
                f"{self.path} {problem}. Choose one with --program NAME: {listed(roots, 20)}."
                + did_you_mean(program, roots)
            )
        return roots[program], program


def changed(path: Path) -> InputError:
    return InputError(f"{path} has changed since it was opened. Open it again.")


def _status(status: os.stat_result) -> _FileStatus:
    return _FileStatus(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        if path.is_dir():
            raise InputError(
                f"{path} is a folder. Name the .pt2 file that torch.export.save wrote."
            )
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save the model to a file first.")
        return zipfile.ZipFile(path)
    except FileNotFoundError as error:
        siblings = (other.name for other in path.parent.glob("*.pt2"))
        hint = did_you_mean(path.name, siblings) or " Check the path, or try `trtviz demo`."
        raise InputError(f"{path} does not exist.{hint}") from error
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ZIP_ERRORS as error:
        raise InputError(f"{path} {describe_file(path)}") from error
