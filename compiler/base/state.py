"""The user's state: resumed settings, consent to imports, and profiles.

Unlike the cache's entries, these cannot be made again, so they have a folder of their own.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from compiler.base import cache
from compiler.base.errors import InputError
from compiler.base.files import write_atomically

Section = Literal["settings", "consents", "profiles"]
SECTIONS: tuple[Section, ...] = get_args(Section)
DIGEST = re.compile(r"[0-9a-f]{40}")
FORMER_SHELVES: dict[Section, cache.Shelf] = {
    "settings": "sessions",
    "consents": "sessions",
    "profiles": "profiles",
}
"""Where in the cache the first release kept each section, under the same keys."""


def state_folder() -> Path:
    if chosen := os.environ.get("TRTVIZ_STATE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_state_path("trtviz")


def read(section: Section, key: str) -> bytes | None:
    carry_over()
    try:
        return _path(section, key).read_bytes()
    except OSError:  # the cache still has what a read-only folder could not take
        former = cache.fetch(FORMER_SHELVES[section], key)
        return None if former is None else bytes(former)


def write(section: Section, key: str, data: bytes) -> bool:
    """Whether it could be written. State is kept in passing, so a failure stops no command."""
    try:
        write_atomically(_path(section, key), data)
    except InputError:
        return False
    return True


def forget(section: Section, key: str) -> None:
    cache.forget(FORMER_SHELVES[section], key)
    with suppress(OSError):
        _path(section, key).unlink()


def keys(section: Section) -> list[str]:
    """Only of files that trtviz wrote, in case the folder also holds the user's own."""
    names = (path.stem for path in (state_folder() / section).glob("*.state"))
    return sorted(filter(DIGEST.fullmatch, names))


def carry_over() -> None:
    """Copy the state that is only in the cache. It stays there for an older trtviz to use."""
    known = {key for section in SECTIONS for key in keys(section)}
    for shelf in set(FORMER_SHELVES.values()):
        for key in {entry.path.stem for entry in cache.entries(shelf)} - known:
            if DIGEST.fullmatch(key) and (data := cache.fetch(shelf, key)) is not None:
                write(_section_of(shelf, data), key, bytes(data))


def _section_of(shelf: cache.Shelf, data: memoryview) -> Section:
    if shelf == "profiles":
        return "profiles"
    return "settings" if len(data) else "consents"


def _path(section: Section, key: str) -> Path:
    return state_folder() / section / f"{key}.state"
