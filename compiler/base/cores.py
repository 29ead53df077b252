"""How many cores there are to share work among."""

import os
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Those that this process may use. A container's quota can be less than it sees."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(min(cores, quota // period), 1)
    return cores
