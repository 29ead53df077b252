"""Settings as a TOML file."""

import codecs
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from compiler import cache
from compiler.errors import InputError
from compiler.files import write_atomically
from compiler.settings import Settings, option_named
from compiler.text import scaled

FORMAT = 1
MAX_BYTES = 50_000_000


def read_settings(path: Path, *, imports: Collection[str] = (), trust: bool = False) -> Settings:
    """A file may come from a stranger, so it cannot by itself make us run code.

    Its own ``imports`` count only if they are among those given here, if this user saved settings
    with them before, or with ``trust``.
    """
    try:
        settings = settings_from(_table(_text(Path(path))))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        example = 'precision = "fp16"'
        raise InputError(f"{path} is not TOML: {error}. A line is like {example}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    for name in () if trust else settings.imports:
        if name not in imports and cache.fetch("sessions", _consent(name)) is None:
            raise InputError(
                f"{path} imports {name}, which runs its code. If you trust it, also pass "
                f"--import {name}."
            )
    return settings


def settings_from(table: dict[str, Any]) -> Settings:
    values = dict(table)
    version = values.pop("format", FORMAT)
    if version != FORMAT:
        raise InputError(
            f"its format is {version!r}, and this trtviz reads {FORMAT}. Upgrade trtviz."
        )
    names = [option_named(key).name for key in values]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is given twice, in two spellings. Keep one.")
    settings = Settings().replace(**dict(zip(names, values.values())))
    if settings.trust:
        raise InputError("a file cannot switch trust on. Remove that line, and pass --trust.")
    return settings


def settings_text(settings: Settings) -> str:
    import tomli_w

    return tomli_w.dumps({"format": FORMAT, **settings.replace(trust=False).differences()})


def write_settings(settings: Settings, path: Path) -> None:
    write_atomically(Path(path), settings_text(settings))
    for name in settings.imports:
        cache.store("sessions", _consent(name), b"")


def _consent(name: str) -> str:
    """The same name can mean other code in another folder."""
    return cache.digest("import", str(Path(name).resolve()))


def _table(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # Text pasted from a web page or a chat brings no-break spaces and code fences along.
        return tomllib.loads(re.sub("(?m)^```.*", "", text.replace("\xa0", " ")))


def _text(path: Path) -> str:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"it is over {scaled(MAX_BYTES, 'B')}, so it is no settings file.")
    # Windows editors add a byte-order mark, and PowerShell's redirection writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub("\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig"))
