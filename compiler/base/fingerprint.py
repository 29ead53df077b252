"""What a cached result depends on besides the model: our code, the libraries, users' modules."""

import hashlib
import importlib.util
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from compiler.base.batch_sources import batch_files, file_and_index, is_built_in

PACKAGES = ("torch", "tensorrt_rtx", "tensorrt", "torch_tensorrt")


@cache
def code_digest() -> str:
    hasher = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def library_stamps() -> list[tuple[str, ...]]:
    """Each package's folder and release, found without importing it."""
    stamps = []
    for name in PACKAGES:
        with suppress(ImportError, ValueError, OSError):
            if (spec := importlib.util.find_spec(name)) and spec.origin:
                stamps.append(_package_stamp(name, Path(spec.origin)))
    return stamps


def has_tensorrt() -> bool:
    return any(name.startswith("tensorrt") for name, *_ in library_stamps())


def import_locations(imports: Iterable[str]) -> list[str]:
    """What decides which files ``--import`` finds."""
    names = list(imports)
    return [str(Path.cwd()), os.environ.get("PYTHONPATH", ""), *names] if names else []


def file_stamps(paths: Iterable[str]) -> dict[str, str]:
    return {path: _file_stamp(Path(path)) for path in paths}


def inputs_stamp(sources: Iterable[str]) -> dict[str, str]:
    """For the files and folders that ``--inputs`` or ``--calibration`` names."""
    stored = (source for source in sources if not is_built_in(source))
    return file_stamps(str(file_and_index(source)[0]) for source in stored)


def edited_files(stamps: Mapping[str, str]) -> list[str]:
    """The user's own files that no longer match. Quick enough to ask before every answer."""
    own = (path for path in stamps if not is_installed(path))
    return [path for path in own if _file_stamp(Path(path)) != stamps[path]]


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def _package_stamp(name: str, origin: Path) -> tuple[str, ...]:
    releases = sorted(path.name for path in origin.parent.parent.glob(f"{name}*.dist-info"))
    return name, str(origin), str(origin.stat().st_mtime_ns), *releases


def _file_stamp(path: Path) -> str:
    """An edit can keep a file's size and, within a clock tick, its times; so sources are read."""
    try:
        if path.suffix == ".py" and not is_installed(str(path)):
            return hashlib.sha256(path.read_bytes()).hexdigest()
        if path.is_dir():
            stamps = file_stamps(map(str, batch_files(str(path))))
            return hashlib.sha256(repr(stamps).encode()).hexdigest()
        status = path.stat()
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    except OSError:
        return "missing"
