"""Running a module's ``main`` in a process of its own, for work that needs torch but no model."""

import subprocess

from trtviz.session.own_compiler import child_command

TIME_LIMIT_SECONDS = 600


def run_module(module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = child_command(module, *arguments)
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT_SECONDS
    )
