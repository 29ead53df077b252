"""Running a module's ``main`` in a process of its own, for work that needs torch but no model."""

import subprocess
import sys
from pathlib import Path

import compiler

TIME_LIMIT_SECONDS = 600


def run_module(module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    root = str(Path(compiler.__file__).parent.parent)
    code = f"import sys; sys.path.append({root!r}); from {module} import main; main()"
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT_SECONDS
    )
