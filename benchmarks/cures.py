"""What each cure for a wrong result costs: the zoo's models, timed on a GPU with and without it.

A model is listed under a cure only if the cure changes its engine. The models compile side by side,
and then take turns at the GPU.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

from compiler.convert import driver
from compiler.convert.families import attention, pooling
from compiler.convert.workarounds import attention_sums
from compiler.engine.builder import build_engine
from compiler.engine.mending import mender
from compiler.runtime import kernel_cache
from compiler.runtime.stopwatch import measure
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from tools import zoo

ROUNDS = 3
WITHOUT_CONVERTER_CURE = {
    "checks of indices": patch.object(driver, "check_outputs", lambda network: {}),
    "NaN through max pooling": patch.object(pooling, "where", lambda flags, nan, pooled: pooled),
    "attention's scale in fp32": patch.object(
        attention, "_scaled", lambda query, scale: query * (scale or query.shape[-1] ** -0.5)
    ),
    "attention's sums in fp32": patch.object(attention_sums, "HALF", None),
}


def without_fault(problem):
    return patch.object(mender, "FAULTS", [f for f in mender.FAULTS if f.problem != problem])


def size_of(spec):
    definition = spec.network().definition
    return definition.num_layers, definition.num_outputs


def cures_in(spec):
    """A patch that leaves it out, for each cure that changes this engine."""
    log = "\n".join(build_engine(spec).log)
    found = {f.problem: without_fault(f.problem) for f in mender.FAULTS if f.problem in log}
    if any(any(node.value.expressions()) for node in spec.snapshot.nodes):
        found["general kernels"] = patch.object(kernel_cache, "SPECIALIZATION", "EAGER")
    whole = size_of(spec)
    for name, without in WITHOUT_CONVERTER_CURE.items():
        with without:
            if size_of(spec) != whole:
                found[name] = without
    return found


def compiled_forms(name, precision, folder):
    """The inputs, the module as it ships, and the module without each cure."""
    torch.export.save(zoo.export(name), folder / "model.pt2")
    settings = Settings(precision=precision, require_full_compilation=True)
    model = LoadedModel(folder / "model.pt2", settings)
    partition = model.partition(settings)
    [block], uncured = partition.engines, {}
    os.environ["TRTVIZ_CACHE_DIR"] = str(folder / "shipped")
    cures = cures_in(model.engine_spec(settings, block.nodes, block.name))
    shipped = assemble(model, partition, "gpu") if cures else None
    for index, (cure, without) in enumerate(cures.items()):
        os.environ["TRTVIZ_CACHE_DIR"] = str(folder / f"without{index}")
        with without:
            uncured[cure] = assemble(model, partition, "gpu")
    return [x.cuda() for x in model.example_inputs(settings).values], shipped, uncured


def work(name, precision, ready, turn):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        try:
            inputs, shipped, uncured = compiled_forms(name, precision, Path(folder))
        finally:
            ready.wait()
        with turn:
            for cure, module in uncured.items():
                rounds = [
                    [measure(lambda m=m: m.run(inputs), 0.05).median for m in (shipped, module)]
                    for _ in range(ROUNDS)
                ]
                ours, bare = map(statistics.median, zip(*rounds))
                row = f"| {cure} | `{name}` | {ours:.3f} | {bare:.3f} | {ours / bare:.2f} |"
                print(row, flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cures", description=__doc__)
    quick = [name for name in zoo.MODELS if name != "llama_deep"]  # its build takes minutes
    parser.add_argument("--models", nargs="+", default=quick, choices=zoo.MODELS)
    parser.add_argument("--precision", default="fp16", choices=("fp32", "fp16", "bf16"))
    options = parser.parse_args()
    context = multiprocessing.get_context("fork")
    shared = options.precision, context.Barrier(len(options.models)), context.Lock()
    print("| Cure | Model | With, ms | Without, ms | Ratio |\n" + "| --- " * 5 + "|", flush=True)
    processes = [context.Process(target=work, args=(name, *shared)) for name in options.models]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
