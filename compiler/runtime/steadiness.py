"""Running an engine so that a race between its kernels shows.

A kernel that reads too early finds what the last run left there, which for the same inputs is the
right value. And kernels overlap only when they are already queued, as they are in a CUDA graph.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from compiler.program.private_cuda import hold_gpu
from compiler.runtime.gpu import GpuEngine

FEWEST_RUNS, MOST_RUNS, SECONDS = 2, 32, 0.5
LITTER = (0xFF, 0x3C)
"""Bytes that read as NaN, and as a small number."""
LONGEST_HOLD = 20.0
"""In milliseconds."""

Results = Sequence[Any]


class Runs(NamedTuple):
    oddest: Results
    other: Results | None = None
    """Other results for the same inputs, if there were any."""


def repeated_runs(engine: Any, inputs: Sequence[Any]) -> Runs:
    """Anything but an engine on a GPU is called once."""
    first = engine(*inputs)
    if not isinstance(engine, GpuEngine):
        return Runs(first)
    strained, end = _Strained(engine, inputs), time.perf_counter() + SECONDS
    while strained.count < FEWEST_RUNS or (
        strained.count < MOST_RUNS and time.perf_counter() < end
    ):
        if not _are_same(first, again := strained.run()):
            # A right result comes again, bit for bit. A wrong one seldom does.
            return Runs(first, again) if _are_same(again, strained.run()) else Runs(again, first)
    return Runs(first)


def oddest_run(engine: Any, *inputs: Any) -> Results:
    """Calls the engine, and gives the results that are likeliest to be wrong."""
    return repeated_runs(engine, inputs).oddest


class _Strained:
    def __init__(self, engine: GpuEngine, inputs: Sequence[Any]) -> None:
        placed = engine.ports.accepted(inputs)  # a copy from the host would wait for the GPU
        self._engine, self._inputs = engine, [placed.get(at, x) for at, x in enumerate(inputs)]
        self._cache_bytes = torch.cuda.get_device_properties(engine.workspace.device).L2_cache_size
        self.count, self._enqueueing = 0, 1.0

    def run(self) -> Results:
        workspace = self._engine.workspace
        with workspace.lock, torch.cuda.device(workspace.device):
            workspace.follow_last_run(torch.cuda.current_stream())
            workspace.scratch.fill_(LITTER[self.count % len(LITTER)])
            if self.count // len(LITTER) % 2:  # with its cache flushed, a kernel's end comes later
                torch.zeros(self._cache_bytes, dtype=torch.uint8, device=workspace.device)
            hold_gpu(min(self._enqueueing, LONGEST_HOLD))
            start = time.perf_counter()
            results = self._engine(*self._inputs)
        self.count, self._enqueueing = self.count + 1, 1000 * (time.perf_counter() - start)
        return results


def _are_same(first: Results, second: Results) -> bool:
    return all(torch.equal(_bytes(a), _bytes(b)) for a, b in zip(first, second))


def _bytes(result: Any) -> torch.Tensor:
    return torch.as_tensor(result).reshape(-1).view(torch.uint8)
