"""Holds the known-answer test against `verify`, on model families of timm and transformers.

A healthy engine must pass both, and a wrong one fail both. Only a GPU has wrong kernels; with none,
the emulator stands in, which shows only that right engines pass.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from compiler.base.errors import first_line
from compiler.device.gpus import pick_runner
from compiler.engine.mending import mender
from compiler.protocol.progress import silent
from compiler.settings.options import Settings
from compiler.worker.assemble import engine_for
from compiler.worker.checking.answers import known_answers
from compiler.worker.checking.check import WrongEngine, check_engine
from compiler.worker.jobs.verify import verify
from compiler.worker.loaded_model import LoadedModel
from tools.sweep import families

COLUMNS = ("Model", "Precision", "Runner", "Verify", "Check", "Answers, s", "Run, s")


def verdict_on(spec, runner):
    """What the check says, and the seconds that it adds for the answers and for the run."""
    start = time.process_time()
    test = known_answers(spec)
    worked_out = time.process_time() - start
    if test.missing:
        return f"untested: {test.missing}", worked_out, 0.0
    engine = engine_for(spec, runner)
    start = time.perf_counter()
    fault = test.fault(engine)
    ran = time.perf_counter() - start
    if fault and runner == "gpu":
        try:
            fault += f"; {check_engine(spec).note}"
        except WrongEngine:
            fault += "; not cured"
    return f"caught: {fault}" if fault else "passed", worked_out, ran


def cells_of(path, precision, options):
    settings = Settings(precision=precision)
    model, runner = LoadedModel(path, settings), pick_runner(settings)
    blocks = model.partition(settings).engines
    specs = (model.engine_spec(settings, block.nodes, block.name) for block in blocks)
    verdicts, worked_out, ran = zip(*(verdict_on(spec, runner) for spec in specs))
    verified = "not run"
    if options.verify:
        verified = "passed" if verify(model, silent, settings).passed else "failed"
    said = "; ".join(dict.fromkeys(verdicts))
    return precision, runner, verified, said, f"{sum(worked_out):.2f}", f"{sum(ran):.2f}"


def examine(options, name):
    torch.set_num_threads(1)
    if options.without_cures:
        mender.FAULTS = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRTVIZ_CACHE_DIR"] = folder
        path = Path(folder, "model.pt2")
        try:
            torch.export.save(families.export(families.make(name), options.dynamic), path)
            for precision in options.precisions:
                print(row(name, *cells_of(path, precision, options)), flush=True)
        except Exception as error:
            print(row(name, f"error: {first_line(error)[:200]}"), flush=True)


def row(*cells):
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser("python -m tools.known_answers", description=__doc__)
    parser.add_argument("names", nargs="+", help="such as timm.rexnet_100, or a whole library")
    parser.add_argument("--precisions", nargs="+", default=["fp32"])
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--without-cures", action="store_true", help="keep known wrong kernels")
    parser.add_argument("--verify", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    names = [n for name in options.names for n in ([name] if "." in name else families.names(name))]
    print(row(*COLUMNS), row(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        pool.map(partial(examine, options), names, chunksize=1)


if __name__ == "__main__":
    main()
