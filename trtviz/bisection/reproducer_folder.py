"""The files of a reproducer, and writing them over those of an earlier one."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler.base.files import fill, replacing_together, safe_filename
from compiler.base.outputs import FolderKind, head, unchanged_files
from compiler.settings.options import Settings

REPORT = "report.json"
FIXED_NAMES = (REPORT, "model.pt2", "inputs.pt", "settings.toml")
OWN_KEYS = {"command", "culprits", "reproduces", "versions"}
"""Many tools write a report.json. These keys tell ours from theirs."""


def copied_imports(settings: Settings) -> dict[str, str]:
    """The name that each import has within a reproducer. Only ``.py`` files are copied."""
    return {
        name: safe_filename(Path(name).name) if name.endswith(".py") else name
        for name in settings.imports
    }


def reproducer_kind(settings: Settings) -> FolderKind:
    copies = (name for name in copied_imports(settings).values() if name.endswith(".py"))
    names = {*FIXED_NAMES, *copies}
    return FolderKind("a reproducer", lambda name: name in names, _own_files)


def write_folder(folder: Path, files: Mapping[str, bytes], report: Mapping[str, Any]) -> None:
    """The report gains the checksums by which the next reproducer knows these files."""
    checksums = {name: zlib.crc32(content) for name, content in files.items()}
    text = json.dumps({**report, "files": checksums}, indent=2) + "\n"
    with replacing_together() as scratch_for:
        for name, content in {REPORT: text.encode(), **files}.items():
            fill(scratch_for(folder / name), content, folder / name)


def _own_files(folder: Path) -> list[str]:
    if not (report := _read_report(folder)):
        return []
    if not isinstance(checksums := report.get("files"), dict):
        return list(FIXED_NAMES)
    return [REPORT, *unchanged_files(folder, checksums)]


def _read_report(folder: Path) -> dict[str, Any]:
    """Empty, unless the folder has a report that trtviz wrote."""
    try:
        report = json.loads(head(folder / REPORT)) if (folder / REPORT).is_file() else {}
    except (OSError, ValueError, RecursionError):
        return {}
    return report if isinstance(report, dict) and report.keys() >= OWN_KEYS else {}
