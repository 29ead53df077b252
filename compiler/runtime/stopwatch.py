"""Timing work on the GPU."""

import statistics
import time
from collections.abc import Callable

import torch

from compiler.program.private_cuda import hold_gpu
from compiler.protocol.timings import Timing

WARM_UP_RUNS = 12
"""Enough for a call of any kind to have earned its CUDA graph."""
FEWEST_RUNS, MOST_RUNS = 10, 200

Work = Callable[[], object]


def measure(work: Work, seconds: float = 1.0, prepare: Work = lambda: None) -> Timing:
    """Wall time from the call until the GPU is idle, repeated for about ``seconds``.

    ``prepare`` comes before each run, and is not timed.
    """
    for _ in range(WARM_UP_RUNS):
        _wall_time(work, prepare)
    return _repeated(lambda: _wall_time(work, prepare), seconds)


def measure_on_gpu(work: Work, seconds: float, prepare: Work = lambda: None) -> Timing:
    """The GPU's own time. It is held back while the host enqueues, so that it waits for nothing."""
    _wall_time(work, prepare)
    head_start = 2 * _wall_time(work, prepare)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def gpu_time() -> float:
        prepare()
        hold_gpu(head_start)
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return _repeated(gpu_time, seconds)


def _wall_time(work: Work, prepare: Work) -> float:
    prepare()
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def _repeated(timed: Callable[[], float], seconds: float) -> Timing:
    times: list[float] = []
    while len(times) < FEWEST_RUNS or (len(times) < MOST_RUNS and sum(times) < 1000 * seconds):
        times.append(timed())
    low, *_, high = statistics.quantiles(times, n=10)
    return Timing(statistics.median(times), low, high, len(times))
