"""Seeded random chains of ops. TensorRT fuses them, so they find faults that no single op shows."""

import argparse
import math
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from compiler.base.cores import usable_cores
from compiler.device.gpus import pick_runner
from tools.chains.generator import KINDS
from tools.chains.judge import SETTINGS, judge_seed


def _work(seeds, kind, end):
    """Each seed's fault. A crash or a CUDA error spoils a process, so those start a new one."""
    faults, worker = [], None
    while time.monotonic() < end and (seed := next(seeds, None)) is not None:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            fault = worker.submit(judge_seed, seed, kind).result()
        except BrokenProcessPool:
            fault = f"seed {seed}: the process crashed or hung"
            worker = None
        faults.append(fault)
        if fault:
            print(f"WRONG {fault}", flush=True)
        if worker and "CUDA" in fault:
            worker = worker.shutdown()
    return faults


def main():
    parser = argparse.ArgumentParser("python -m tools.chains", description=__doc__)
    parser.add_argument("--kind", choices=KINDS, default="model", help="what the chains are like")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="worker processes")
    parser.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    options = parser.parse_args()
    seeds = iter(range(options.first, options.first + options.count))
    end = time.monotonic() + options.time_limit
    with ThreadPoolExecutor(options.jobs) as threads:
        jobs = [threads.submit(_work, seeds, options.kind, end) for _ in range(options.jobs)]
    faults = [fault for job in jobs for fault in job.result()]
    print(f"{len(faults)} chains ({pick_runner(SETTINGS)}): {sum(map(bool, faults))} wrong")
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main())
