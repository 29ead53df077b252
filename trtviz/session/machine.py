"""What the front process can tell about this machine without torch."""

import os
import shutil
import subprocess
from functools import cache


@cache
def gpu_name() -> str | None:
    """The first NVIDIA GPU, as the driver names it. It may take a moment, the first time."""
    tool = shutil.which("nvidia-smi")
    if tool is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = [tool, "--query-gpu=name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(answer.stdout.strip().splitlines()), None)
