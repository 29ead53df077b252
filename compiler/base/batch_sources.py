"""The names by which ``--inputs`` and ``--calibration`` find their batches."""

import re
from pathlib import Path

EXAMPLE = "@example"
"""The inputs that the model was exported with."""
RANDOM = "@random"
"""Made-up inputs. Sizes may follow, as in ``@random x.0=64 x.1=3``."""
SUFFIXES = (".pt", ".pth")
INDEXED = re.compile(r"(?P<file>.+)\[(?P<index>\d+)\]")


def is_built_in(source: str) -> bool:
    return source.partition(" ")[0] in (EXAMPLE, RANDOM)


def file_and_index(source: str) -> tuple[Path, int | None]:
    """``set.pt[3]`` is one batch of that file's list, unless a file has that very name."""
    found = INDEXED.fullmatch(source)
    if found and not Path(source).exists():
        return Path(found["file"]), int(found["index"])
    return Path(source), None


def batch_files(source: str) -> list[Path]:
    """The files that a source reads. A folder's are in order, with 2.pt before 10.pt."""
    if is_built_in(source):
        return []
    path, _ = file_and_index(source)
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix in SUFFIXES and not file.is_dir())
    return sorted((file for file in files if not file.name.startswith(".")), key=_by_number)


def _by_number(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
