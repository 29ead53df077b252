"""Settings as a TOML file."""

import io
import json
import re
import tomllib
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from compiler.base import cache, state
from compiler.base.errors import InputError
from compiler.base.files import is_stream, write_atomically
from compiler.base.formats import Format, Record
from compiler.base.outputs import FileKind, Guard, is_of_kind
from compiler.base.text import scaled
from compiler.settings.given_batches import is_temporary
from compiler.settings.given_metrics import stored
from compiler.settings.options import BATCH_SETTINGS, Settings, option_named


def _calibrate_on_inputs(table: Record) -> Record:
    """Format 1 had one file, ``inputs``, both to test on and for the precision rules.

    A list, or a ``calibration``, shows a file that was written by hand for a later format.
    """
    spelled = {key.strip().lstrip("-").lower(): value for key, value in table.items()}
    if isinstance(spelled.get("inputs"), str) and "calibration" not in spelled:
        return {**table, "calibration": spelled["inputs"]}
    return table


FORMAT = Format(migrations=(_calibrate_on_inputs,))
MAX_BYTES = 50_000_000
PLACE = re.compile(r"at line (?P<line>\d+), column (?P<column>\d+)")
QUOTED_LENGTH = 60


def read_settings(path: Path, *, imports: Collection[str] = (), trust: bool = False) -> Settings:
    """A file may come from a stranger, so it cannot by itself make us run code.

    Its own ``imports`` count only if they are among those given here, if this user saved settings
    with them before, or with ``trust``.
    """
    try:
        settings = settings_from(_table(_text(Path(path))))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        example = 'precision = "fp16"'
        raise InputError(f"{path} is not TOML: {error}. A line is like {example}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    for name in () if trust else settings.imports:
        if name not in imports and state.read("consents", _consent(name)) is None:
            raise InputError(
                f"{path} imports {name}, which runs its code. If you trust it, also pass "
                f"--import {name}."
            )
    return settings


def settings_from(table: dict[str, Any]) -> Settings:
    values = _current_values(table)
    names = [option_named(key).name for key in values]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is given twice, in two spellings. Keep one.")
    for name, value in zip(names, values.values()):
        items = value if isinstance(value, list) else [value]
        if name in (*BATCH_SETTINGS, "metrics") and not all(
            isinstance(item, str) for item in items
        ):
            raise InputError(f"{name} must be a string or a list of strings, not {value!r}.")
    settings = Settings().replace(**dict(zip(names, values.values())))
    if settings.trust:
        raise InputError("a file cannot switch trust on. Remove that line, and pass --trust.")
    return settings


def settings_text(settings: Settings) -> str:
    import tomlkit

    return tomlkit.dumps({"format": FORMAT.current, **settings.replace(trust=False).differences()})


def write_settings(settings: Settings, path: Path, *, force: bool = False) -> None:
    """A settings file that is there keeps its comments. Only ``force`` replaces any other file."""
    path, (metrics, modules) = Path(path), stored(settings.metrics)
    settings = settings.replace(trust=False, metrics=metrics, imports=(*settings.imports, *modules))
    if not force and any(map(is_temporary, (*settings.inputs, *settings.calibration))):
        raise InputError(
            "Batches that were given in Python last only as long as this process, so a settings "
            "file cannot name them. Save them with torch.save, and give that path."
        )
    Guard.of(settings.files(), force=force).check(path, SETTINGS_FILE)
    if not is_stream(path) and is_of_kind(path, SETTINGS_FILE):
        write_atomically(path, _updated(_text(path), settings))
    else:
        write_atomically(path, settings_text(settings))
    for name in settings.imports:
        state.write("consents", _consent(name), b"")


def _updated(text: str, settings: Settings) -> str:
    """A settings file's text, changed only where it differs from ``settings``."""
    from compiler.settings.toml_editing import edited

    changes: dict[str, Any] = {}
    seen = set()
    table = tomllib.loads(text)
    for key, value in table.items():
        if key == "format":
            continue
        name = option_named(key).name
        if name in seen:  # a second spelling
            changes[key] = None
        elif not _means(name, value, getattr(settings, name)):
            changes[key] = getattr(settings, name)
        seen.add(name)
    added = {name: value for name, value in settings.differences().items() if name not in seen}
    return edited(text, {"format": FORMAT.current, **changes, **added})


def _means(name: str, written: Any, wanted: Any) -> bool:
    try:
        return bool(getattr(Settings().replace(**{name: written}), name) == wanted)
    except InputError:
        return False


def _is_settings_file(path: Path) -> bool:
    """By its keys alone, so that saving can mend a bad value."""
    return all(map(option_named, _current_values(tomllib.loads(_text(path)))))


def _current_values(table: dict[str, Any]) -> dict[str, Any]:
    """A file with no ``format``, as people write them by hand, is of the first."""
    values = FORMAT.upgraded({"format": 1, **table}, "it")
    del values["format"]
    return values


SETTINGS_FILE = FileKind("a settings file", _is_settings_file)


def _consent(name: str) -> str:
    """The same name can mean other code in another folder."""
    return cache.digest("import", str(Path(name).resolve()))


def _table(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{error}{_offender(text, str(error))}") from error


def _offender(text: str, message: str) -> str:
    """What is at the place of the error. A character pasted from a page can look like another."""
    if not (place := PLACE.search(message)):
        return ""
    line = text.split("\n")[int(place["line"]) - 1]
    character = line[int(place["column"]) - 1 :][:1]
    if line.startswith("```"):
        return ". That is a Markdown code fence; remove it"
    if not character.isascii():
        name = unicodedata.name(character, ascii(character)).lower()
        return f". The character there is a {name}; type a plain one in its place"
    return f". That line is {line[:QUOTED_LENGTH]!r}"


def _text(path: Path) -> str:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"it is over {scaled(MAX_BYTES, 'B')}, so it is no settings file.")
    # Windows editors add a byte-order mark, and PowerShell's redirection writes UTF-16.
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
