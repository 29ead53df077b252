"""Verifying a built folder: its own engines and weights, against the model that it came from."""

import os
import shlex
from pathlib import Path

from compiler.base.errors import InputError
from compiler.protocol.progress import Progress, silent
from compiler.protocol.requests import VerifyBuilt
from compiler.protocol.results import Verification
from compiler.runtime.manifest import MANIFEST, read_manifest
from compiler.settings.options import OPTIONS, Settings
from trtviz.session.session import Session

JUDGING = ("inputs", "metrics", "atol", "rtol", "reference", "imports", "trust", "program")
"""The settings that still mean something once the engines are built."""


def is_built_folder(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST)  # noqa: PTH113  (Path raises on too long a name)


def verify_folder(folder: Path, settings: Settings, progress: Progress = silent) -> Verification:
    unused = [OPTIONS[name].flag for name in settings.differences() if name not in JUDGING]
    model = Path(settings.reference) if settings.reference else model_of(folder)
    with Session(model, settings.replace(reference="")) as session:
        result = session.run(VerifyBuilt(folder), progress)
    warnings = list(result.warnings)
    if unused:
        flags = ", ".join(unused)
        warnings.append(f"{folder} is verified as it was built, so {flags} did not change it.")
    if not result.passed:
        command = shlex.join(["trtviz", "verify", str(model), *read_manifest(folder).flags])
        warnings.append(
            f"For the cause, run this with the same inputs: {command}. If that passes, {folder} "
            "was built from another version of the model, or with other kernels: build it again."
        )
    return result._replace(warnings=tuple(warnings))


def model_of(folder: Path) -> Path:
    """A folder records only the name of its model, which is looked for beside it and here."""
    name = Path(read_manifest(folder).model).name
    for path in (folder.resolve().parent / name, Path(name)):
        if path.is_file():
            return path
    raise InputError(
        f"{folder} was built from {name}, which is neither beside it nor here. Give its path with "
        "--reference."
    )
