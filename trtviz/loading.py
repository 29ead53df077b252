"""``trtviz.load``, apart from the other functions, whose imports would slow its start."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from compiler.pt2.exported import collector_paused

if TYPE_CHECKING:
    from compiler.runtime.module import CompiledModule


def load(folder: str | os.PathLike[str], *, check: bool = True) -> CompiledModule:
    """The module that ``trtviz build -o folder`` wrote. It needs no ``.pt2``.

    The first time on each GPU and driver, it refuses an engine that fails its known-answer test.
    """
    # With torch imported, one full collection takes 0.1 s.
    with ThreadPoolExecutor(1) as pool, collector_paused():
        import torch

        if not torch.cuda.is_initialized() and torch.cuda.is_available():
            # Starting CUDA takes as long as the imports. If it fails, it fails again in its turn.
            pool.submit(lambda: torch.empty(1, device="cuda"))

        from compiler.program.modes import compiling_modes
        from compiler.runtime.package import load_package

        with compiling_modes():
            return load_package(Path(folder), check)
