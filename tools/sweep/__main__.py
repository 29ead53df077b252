"""Partitions and verifies each model, on the GPU if there is one, and adds a line to OUT for it.

Models that OUT has already are skipped, so a sweep can be resumed. Set NVIDIA_TF32_OVERRIDE=0, so
that an fp32 failure is a fault and not rounding.
"""

import argparse
import json
import math
import os
import time
import warnings
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_OFFLINE", "1")

from compiler.base.cores import usable_cores
from tools.sweep import families, summary
from tools.sweep.examine import Task
from tools.sweep.workers import Worker


def _options():
    parser = argparse.ArgumentParser("python -m tools.sweep", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, metavar="OUT.jsonl")
    add("models", nargs="*", help="libraries, or names such as timm.rexnet_100; none only sums up")
    add("--jobs", type=int, default=usable_cores())
    add("--seconds", type=float, default=math.inf, help="after which no model is started")
    add("--limit", type=float, default=150, help="seconds for one model")
    add("--every", type=int, default=1, metavar="N", help="take every Nth model")
    add("--fp16-every", type=int, default=3, metavar="N", help="of those, also run these in fp16")
    add("--dynamic", action="store_true", help="export with dynamic sizes, and verify at others")
    add("--no-verify", action="store_true", help="only partition")
    add("--target", default="trtviz")
    return parser.parse_args()


def _tasks(options):
    groups = (families.names(m) if m in families.LIBRARIES else [m] for m in options.models)
    names = [name for group in groups for name in group][:: options.every]
    for index, name in enumerate(names):
        in_fp16 = options.fp16_every and index % options.fp16_every == 0
        precisions = ("fp32", "fp16") if in_fp16 else ("fp32",)
        yield Task(name, options.dynamic, () if options.no_verify else precisions)


def _run(waiting, options):
    end, busy, idle = time.monotonic() + options.seconds, [], []
    while busy or (waiting and time.monotonic() < end):
        while waiting and len(busy) < options.jobs and time.monotonic() < end:
            busy.append(idle.pop() if idle else Worker(options.target))
            busy[-1].begin(waiting.pop(0))
        time.sleep(0.05)
        for worker in [w for w in busy if w.is_done or w.seconds > options.limit]:
            busy.remove(worker)
            yield worker.end()
            if not worker.is_spent:
                idle.append(worker)


def _rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main():
    warnings.simplefilter("ignore")
    options = _options()
    done = {(row["name"], row["dynamic"]) for row in _rows(options.out)}
    waiting = [task for task in _tasks(options) if (task.name, task.dynamic) not in done]
    with options.out.open("a") as out:
        for row in _run(waiting, options):
            print(json.dumps(row), file=out, flush=True)
    print(*summary.lines(_rows(options.out)), sep="\n")
    if waiting:
        print(f"{len(waiting)} models were not started. Run the same command to go on.")


if __name__ == "__main__":
    main()
