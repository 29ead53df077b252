"""Settings as a TOML file."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from compiler.errors import InputError
from compiler.files import write_atomically
from compiler.settings import Settings, option_named

FORMAT = 1


def read_settings(path: Path) -> Settings:
    try:
        return settings_from(tomllib.loads(_decoded(path.read_bytes())))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not TOML: {error}. A line is like precision = "fp16".'
        ) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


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
    return Settings().replace(**values)


def settings_text(settings: Settings) -> str:
    import tomli_w

    return tomli_w.dumps({"format": FORMAT, **settings.differences()})


def write_settings(settings: Settings, path: Path) -> None:
    write_atomically(path, settings_text(settings))


def _decoded(data: bytes) -> str:
    # Windows editors add a byte-order mark, and PowerShell's redirection writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig")
