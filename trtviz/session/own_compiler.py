"""Tells trtviz's ``compiler`` package from a user's module of that name, without importing it."""

import importlib.util
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
"""The folder that holds both ``trtviz`` and ``compiler``."""


class CompilerHidden(ImportError):
    """It cannot be an ``InputError``, which is defined in the package that is hidden."""


def require_own_compiler() -> None:
    """Raise unless ``import compiler`` gives trtviz's package."""
    found = _location()
    if found is None or Path(found).resolve() == ROOT / "compiler" / "__init__.py":
        return
    raise CompilerHidden(
        f"{found.removesuffix('/__init__.py')} hides trtviz's own package, which is also called "
        "`compiler`. Rename it, or keep its folder off Python's path: that holds the script's "
        "folder, PYTHONPATH and, under `python -m` or `-c`, the current folder."
    )


def child_command(module: str, *arguments: str) -> list[str]:
    """The command that runs ``main`` of one of the compiler's modules in a new process."""
    # ROOT leads the path for one import only: it may be site-packages, which must not hide others.
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import compiler; "
        f"sys.path.append(sys.path.pop(0)); from {module} import main; main()"
    )
    # -P keeps the current folder off the path, where a stranger's torch.py might be.
    return [sys.executable, "-P", "-c", code, *arguments]


def _location() -> str | None:
    """The file or folder that ``compiler`` was imported from, or would be."""
    if module := sys.modules.get("compiler"):
        file, folders = getattr(module, "__file__", None), getattr(module, "__path__", None)
    elif spec := importlib.util.find_spec("compiler"):
        file, folders = spec.origin, spec.submodule_search_locations
    else:
        return None
    return file or next(iter(folders or ()), 'The module in sys.modules["compiler"]')
