"""The disk cache. It only ever saves time: whatever goes wrong with it is a miss."""

import hashlib
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from compiler.base.errors import InputError
from compiler.base.files import replacing, sweep_parts

Shelf = Literal["analyses", "engines", "kernels", "sessions", "profiles"]
KEPT: tuple[Shelf, ...] = ("sessions", "profiles")
"""The size cap leaves these alone. They hold the progress of bisects, and what the first release
kept of the user's state, which ``state`` carries over."""
DEFAULT_CAP_GB = 10.0
MAGIC = b"trtviz1\n"
OWN_NAME = re.compile(r"[0-9a-f]{40}(-\w+)?\.entry")


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


def cache_folder() -> Path:
    if chosen := os.environ.get("TRTVIZ_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("trtviz")


def cache_cap() -> int:
    text = os.environ.get("TRTVIZ_CACHE_GB") or str(DEFAULT_CAP_GB)
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError) as error:
        raise InputError(f"TRTVIZ_CACHE_GB must be a number of gigabytes, not {text!r}.") from error


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:40]


def fetch(shelf: Shelf, key: str) -> memoryview | None:
    path = _path(shelf, key)
    try:
        data = memoryview(path.read_bytes())
    except OSError:
        return None
    header_size = len(_header(key, b""))
    if data[:header_size] != _header(key, data[header_size:]):
        return None
    with suppress(OSError):
        path.touch()
    return data[header_size:]


def store(shelf: Shelf, key: str, data: bytes | memoryview) -> bool:
    """Whether the entry could be written. Copies of trtviz need no lock: each write is atomic."""
    if shelf not in KEPT and len(data) > cache_cap():
        return False  # it would push out everything else, and then itself
    try:
        with replacing(_path(shelf, key)) as scratch, scratch.open("wb") as stream:
            stream.write(_header(key, data))
            stream.write(data)
    except InputError:
        return False
    if shelf not in KEPT:
        _trim(cache_cap())
    return True


def forget(shelf: Shelf, key: str) -> None:
    with suppress(OSError):
        _path(shelf, key).unlink()


def clear(shelf: Shelf) -> None:
    sweep_parts(cache_folder() / shelf)
    for entry in entries(shelf):
        with suppress(OSError):
            entry.path.unlink()


def forget_since(shelf: Shelf, moment: float) -> None:
    for entry in entries(shelf):
        if entry.used >= moment - 1:  # file times are coarse
            with suppress(OSError):
                entry.path.unlink()


def entries(shelf: Shelf) -> list[Entry]:
    """Only files that trtviz wrote, in case the user points the cache at a folder of their own."""
    found = []
    with suppress(OSError):
        for path in (cache_folder() / shelf).glob("*.entry"):
            with suppress(OSError):
                if _is_own(path):
                    status = path.stat()
                    found.append(Entry(status.st_mtime, status.st_size, path))
    return found


def shelves() -> tuple[Shelf, ...]:
    return get_args(Shelf)


def _path(shelf: Shelf, key: str) -> Path:
    return cache_folder() / shelf / f"{key}.entry"


def _is_own(path: Path) -> bool:
    """A digest for a name spares reading the file, and still marks an entry that is corrupt."""
    if OWN_NAME.fullmatch(path.name):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def _header(key: str, data: bytes | memoryview) -> bytes:
    return MAGIC + zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")


def _trim(cap: int) -> None:
    """Remove the entries used longest ago."""
    found = sorted(entry for shelf in shelves() if shelf not in KEPT for entry in entries(shelf))
    excess = sum(entry.size for entry in found) - cap
    for _, size, path in found:
        if excess > 0:
            with suppress(OSError):
                path.unlink()
                excess -= size
