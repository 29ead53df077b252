"""What a cached result depends on besides the model: our code, the libraries, users' modules."""

import hashlib
import importlib.util
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

PACKAGES = ("torch", "tensorrt_rtx", "tensorrt", "torch_tensorrt")


@cache
def code_digest() -> str:
    hasher = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def library_stamps() -> list[tuple[str, ...]]:
    """Each package's folder and release, found without importing it."""
    stamps = []
    for name in PACKAGES:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            site = Path(spec.origin).parent.parent
            releases = sorted(path.name for path in site.glob(f"{name}*.dist-info"))
            stamps.append((spec.origin, str(Path(spec.origin).stat().st_mtime_ns), *releases))
    return stamps


def import_locations(imports: Iterable[str]) -> list[str]:
    """What decides which files ``--import`` finds."""
    names = list(imports)
    return [str(Path.cwd()), os.environ.get("PYTHONPATH", ""), *names] if names else []


def file_stamps(paths: Iterable[str]) -> dict[str, str]:
    return {path: _file_stamp(Path(path)) for path in paths}


def _file_stamp(path: Path) -> str:
    try:
        if path.suffix == ".py":
            return hashlib.sha256(path.read_bytes()).hexdigest()
        status = path.stat()
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    except OSError:
        return "missing"
