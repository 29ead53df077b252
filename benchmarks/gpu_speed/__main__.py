"""Our compiled module against other ways to run the model, on the GPU, in one run.

Each side of each row compiles in a process of its own, with an empty cache and an equal share of
the cores. When all those of one precision have compiled, they take turns at the GPU.
"""

import argparse
import json
import multiprocessing
import os
import statistics
from collections import defaultdict
from itertools import product

from benchmarks.gpu_speed.contestant import work
from benchmarks.gpu_speed.models import DTYPES
from benchmarks.gpu_speed.sides import SIDES
from compiler.base.cores import usable_cores

ROUNDS = 5
COLUMNS = {
    "ms": ("ms", ".3f"),
    "ratio": ("Ours over this", ".2f"),
    "replay_ms": ("Its graphs alone, ms", ".3f"),
    "error": ("Error", ".2g"),
    "compile_s": ("Compile, s", ".1f"),
    "host_gb": ("Host memory, GB", ".1f"),
}


def measure_all(sides, configurations):
    context, pipes, rows = multiprocessing.get_context("spawn"), {}, {}
    threads = max(usable_cores() // (len(sides) * len(configurations)), 1)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
    for configuration, side in product(configurations, sides):
        near, far = context.Pipe()
        context.Process(target=work, args=(side, configuration, far, threads)).start()
        far.close()
        pipes[configuration, side] = near
    for key in list(pipes):
        try:
            rows[key] = pipes[key].recv()
        except EOFError:
            rows[key] = {}
            del pipes[key]
    samples = defaultdict(list)
    for _, (key, pipe) in product(range(ROUNDS), pipes.items()):
        pipe.send(True)
        for name, value in pipe.recv().items():
            samples[key, name].append(value)
    for pipe in pipes.values():
        pipe.send(False)
    for (key, name), values in samples.items():
        rows[key][name] = statistics.median(values)
    for (configuration, side), row in rows.items():
        if "ms" in row and "ms" in (own := rows[configuration, "trtviz"]):
            row["ratio"] = own["ms"] / row["ms"]
        yield dict(zip(("model", "precision", "batch", "side"), (*configuration, side))) | row


def line(row):
    names = [str(row[key]) for key in ("model", "precision", "batch", "side")]
    figures = [format(row[key], form) if key in row else "" for key, (_, form) in COLUMNS.items()]
    return f"| {' | '.join([*names, figures[0] or 'fails', *figures[1:]])} |"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_speed", description=__doc__)
    parser.add_argument("sides", nargs="+", choices=[side for side in SIDES if side != "trtviz"])
    parser.add_argument("--models", nargs="+", default=["resnet50", "bert_base", "vit_base"])
    parser.add_argument("--precisions", nargs="+", default=list(DTYPES), choices=DTYPES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the rows here")
    options = parser.parse_args()
    titles = ["Model", "Precision", "Batch", "Side", *(title for title, _ in COLUMNS.values())]
    print(f"| {' | '.join(titles)} |", "| --- " * len(titles) + "|", sep="\n")
    rows = []
    for precision in options.precisions:
        configurations = list(product(options.models, [precision], options.batches))
        for row in measure_all(["trtviz", *options.sides], configurations):
            print(line(row), flush=True)
            rows.append(row)
    if options.json:
        json.dump(rows, options.json, indent=1)


if __name__ == "__main__":
    main()
