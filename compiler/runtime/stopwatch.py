"""Timing work on the GPU."""

import statistics
import time
from collections.abc import Callable

import torch

from compiler.protocol.timings import Timing

WARM_UP_RUNS = 5
FEWEST_RUNS, MOST_RUNS = 10, 200


def measure(work: Callable[[], object], seconds: float = 1.0) -> Timing:
    """Wall time from the call until the GPU is idle, repeated for about ``seconds``."""
    for _ in range(WARM_UP_RUNS):
        work()
    torch.cuda.synchronize()
    times: list[float] = []
    while len(times) < FEWEST_RUNS or (len(times) < MOST_RUNS and sum(times) < 1000 * seconds):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    low, *_, high = statistics.quantiles(times, n=10)
    return Timing(statistics.median(times), low, high, len(times))
