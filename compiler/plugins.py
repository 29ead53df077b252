"""Importing users' modules, which register custom ops, converters and passes."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from compiler.errors import InputError, TrtvizError, first_line

_FILES: dict[str, list[str]] = {}
"""For each ``--import``, the files that it brought in, on which cached results depend."""


def import_plugins(names: Iterable[str]) -> list[str]:
    """Import each module or ``.py`` file once, and list the files behind them."""
    files = []
    for name in names:
        if name not in _FILES:
            before = set(sys.modules)
            root = _import(name)
            brought = (
                sys.modules[new]
                for new in sys.modules.keys() - before | {root}
                if not _is_ours(new)
            )
            _FILES[name] = sorted(
                {path for module in brought if (path := vars(module).get("__file__"))}
            )
        files += _FILES[name]
    return files


def _is_ours(module: str) -> bool:
    """The cache key covers these by their versions."""
    return module.partition(".")[0] in (
        "torch",
        "compiler",
        "trtviz",
        "sympy",
        *sys.stdlib_module_names,
    )


def _import(name: str) -> str:
    try:
        if name.endswith(".py"):
            return _import_file(Path(name).resolve())
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(name).__name__
    except TrtvizError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"--import {name} failed with {first_line(error)}. Give a module that Python can import "
            "from here, or the path of a .py file."
        ) from error


def _import_file(path: Path) -> str:
    taken = path.stem in sys.modules
    if taken and getattr(sys.modules[path.stem], "__file__", None) == str(path):
        return path.stem
    name = f"{path.stem}_{len(_FILES)}" if taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that it can import its neighbours
    # From the source itself: bytecode is trusted by its time in whole seconds, and can be stale.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return name
