"""The time from `trtviz.load` to the first result, in a new process each time. It needs a GPU."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import trtviz
from benchmarks.gpu_speed.models import model_and_inputs

LOADING = """
import json, sys, time, torch, trtviz
inputs = torch.load(sys.argv[2])
start = time.perf_counter()
module = trtviz.load(sys.argv[1])
loaded = time.perf_counter()
module(*inputs)
torch.cuda.synchronize()
print(json.dumps([loaded - start, time.perf_counter() - loaded]))
"""


def rows_for(name, folder):
    model, inputs = model_and_inputs(name, "fp16", 1)
    torch.save(inputs, folder / "inputs.pt")
    with trtviz.open(model, example_inputs=inputs, in_process=True) as session:
        session.save(folder / "built")
    # A cache of its own, so that the first load compiles the kernels and checks the engines.
    environment = os.environ | {"TRTVIZ_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", LOADING, folder / "built", folder / "inputs.pt"]
    for turn in ("First", "Second", "Third"):
        load, call = json.loads(subprocess.check_output(command, env=environment))
        yield f"| {name} | {turn} | {load:.2f} | {call:.2f} |"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.loading", description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "bert_base"])
    names = parser.parse_args().models
    print("| Model | Time | Load, s | First call, s |", "| --- " * 4 + "|", sep="\n")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            print(*rows_for(name, Path(folder)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
