"""Running a command as a user would, and watching its time and memory. Linux only."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SAMPLE_SECONDS = 0.02


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    """The sum of each process's own peak, which is no less than the peak of their sum."""
    has_torch: bool
    output: str


def environment(cache: Path | None = None) -> dict[str, str]:
    """Bytecode is kept, as it is for any installed package."""
    given = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return given | {"PYTHONPATH": str(ROOT)} | (own_folders(cache) if cache else {})


def own_folders(cache: Path) -> dict[str, str]:
    """The state goes with the cache, or the TUI would offer to resume an earlier run."""
    return {"TRTVIZ_CACHE_DIR": str(cache), "TRTVIZ_STATE_DIR": str(cache / "state")}


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def peak_bytes(pid: int | str = "self") -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def run(command: list[str], cache: Path | None = None) -> Run:
    """From the start of the process to its exit."""
    start, pipe, watch = time.perf_counter(), subprocess.PIPE, _Watch()
    process = subprocess.Popen(command, env=environment(cache), stdout=pipe, stderr=pipe, text=True)
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(lambda: (*process.communicate(), time.perf_counter()))
        while not wait([ending], SAMPLE_SECONDS).done:
            watch.sample(process.pid)
    output, errors, end = ending.result()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{errors[-2000:]}")
    return Run(end - start, sum(watch.peaks.values()), watch.has_torch, output)


class _Watch:
    def __init__(self) -> None:
        self.peaks: dict[int, int] = {}
        self.has_torch = False

    def sample(self, root: int) -> None:
        with suppress(OSError):  # a process may end at any moment
            for pid in _family(root):
                self.peaks[pid] = max(self.peaks.get(pid, 0), peak_bytes(pid))
                self.has_torch = (
                    self.has_torch or "libtorch" in Path(f"/proc/{pid}/maps").read_text()
                )


def _family(pid: int) -> Iterator[int]:
    yield pid
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield from _family(int(child))
