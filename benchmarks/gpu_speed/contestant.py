"""One side of one row, in a process of its own: it compiles, and then times itself when asked."""

import os
import resource
import tempfile
import time
import traceback
import warnings

import torch

from benchmarks.gpu_speed.models import model_and_inputs
from benchmarks.gpu_speed.sides import SIDES
from compiler.runtime.stopwatch import measure


def first(result):
    return (result[0] if isinstance(result, tuple | list) else result).float()


def prepare(side, configuration):
    """The compile time runs up to the end of the first call, and leaves imports out."""
    small = torch.nn.Linear(8, 8).cuda(), (torch.ones(8, 8, device="cuda"),)
    SIDES[side if side in ("onnx", "torch-tensorrt", "torch-compile") else "trtviz"](*small)()
    model, inputs = model_and_inputs(*configuration)
    expected, start = first(model(*inputs)), time.perf_counter()
    run = SIDES[side](model, inputs)
    error = float((first(run()) - expected).abs().max())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return run, {"error": error, "compile_s": time.perf_counter() - start, "host_gb": peak}


def timings(run):
    """For our sides and the ONNX one also the bare replay, which shows what the call costs."""
    times = {"ms": measure(run, 0.1).median}
    replayer = getattr(getattr(run, "func", None), "replayer", None)
    graphs = [r.graph for r in replayer.replays] if replayer else getattr(run, "graphs", [])
    if graphs:
        times["replay_ms"] = measure(lambda: [graph.replay() for graph in graphs], 0.1).median
    return times


def work(side, configuration, pipe, threads):
    torch.set_num_threads(threads)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ.update(TRTVIZ_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor")
        try:
            run, facts = prepare(side, configuration)
        except Exception:
            traceback.print_exc()
            return
        pipe.send(facts | {"gpu": torch.cuda.get_device_name()})
        while pipe.recv():
            pipe.send(timings(run))
