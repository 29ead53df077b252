"""Importing users' modules, which register custom ops, converters and passes."""

import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from compiler.base.errors import InputError, TrtvizError, first_line
from compiler.base.fingerprint import file_stamps, is_installed

VERSIONED = ("torch", "compiler", "trtviz", "sympy")
"""Cache keys cover these packages, and the standard library, without their files."""

# Like sys.modules, which they follow, these belong to the process.
_IMPORTED: set[str] = set()
_SEEN: set[str] = set()
_STAMPS: dict[str, str] = {}


def import_plugins(names: Iterable[str]) -> dict[str, str]:
    """Import each module or ``.py`` file once. Gives a stamp of each file, as it was when loaded.

    A later call adds the user's files that have been imported since, as by a converter that runs.
    """
    places = {str(Path(name).resolve()) if name.endswith(".py") else name: name for name in names}
    if not places:
        return {}
    if _IMPORTED:
        _stamp(path for path in _new_files() if not is_installed(path))
    for place in (place for place in places if place not in _IMPORTED):
        _SEEN.update(sys.modules)
        module = _import(places[place])
        _stamp([*_new_files(), *_file_of(module)])
        _IMPORTED.add(place)
    return dict(_STAMPS)


def _stamp(paths: Iterable[str]) -> None:
    _STAMPS.update(file_stamps(path for path in paths if path not in _STAMPS))


def _new_files() -> list[str]:
    new = sys.modules.keys() - _SEEN
    _SEEN.update(new)
    files = (path for name in new if name.split(".")[0] not in VERSIONED for path in _file_of(name))
    library = sysconfig.get_path("stdlib")
    return [path for path in files if is_installed(path) or not path.startswith(library)]


def _file_of(module: str) -> list[str]:
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return [path] if isinstance(path, str) else []


def _import(name: str) -> str:
    # Python trusts bytecode by its source's size and time in whole seconds, which an edit can keep.
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if name.endswith(".py"):
            return _import_file(Path(name).resolve())
        if name.partition(".")[0] == "compiler":
            raise InputError(
                f"--import {name} names trtviz's own package. Rename your module, or give the "
                "path of its .py file."
            )
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(name).__name__
    except TrtvizError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"--import {name} failed with {first_line(error)}. Give a module that Python can "
            "import from here, or the path of a .py file."
        ) from error
    finally:
        sys.dont_write_bytecode = wrote_none


def _import_file(path: Path) -> str:
    if str(path) in _file_of(path.stem):
        return path.stem
    name = f"{path.stem}_{len(_IMPORTED)}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    code = compile(path.read_bytes(), path, "exec")  # not bytecode, which can be stale
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that it can import its neighbours
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name]  # or the next try would take the half-run module for a whole one
        raise
    return name
