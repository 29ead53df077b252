"""Checks that ``--target torch-tensorrt`` puts the same nodes in the same engines as its dry run.

    python -m tools.torchtrt_parity MODEL.pt2 ...

The reference is ``torch.export.load`` of the original file, then its own ``compile(dryrun=True)``.
That is stopped once it has lowered, and forked for each setting, so every run has a fresh graph.
"""

import argparse
import contextlib
import io
import multiprocessing
import sys
from collections import Counter
from itertools import product
from pathlib import Path
from unittest import mock

import torch

from compiler.base.errors import TrtvizError
from compiler.settings.options import Settings
from compiler.targets.torchtrt.options import qualified
from compiler.targets.torchtrt.package import load_torchtrt
from compiler.worker.loaded_model import LoadedModel

TO_EXCLUDE = ("native_layer_norm", "rsqrt", "relu", "hardtanh", "sigmoid", "tanh", "mul", "add")


def engines_of(split):
    blocks = ((name, block) for name, block in split.named_children() if "_run_on_acc" in name)
    return {
        name: sorted(node.name for node in block.graph.nodes if node.op == "call_function")
        for name, block in blocks
    }


def in_a_fork(function, limit):
    """What ``function`` gives; None if it fails or takes longer than ``limit`` seconds."""

    def child():
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            far.send(function())

    near, far = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    far.close()
    try:
        return near.recv() if near.poll(limit) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def its_lowering(path):
    """The arguments with which its ``compile`` goes on to partition."""
    dynamo, program = load_torchtrt().package.dynamo, torch.export.load(path)
    args, kwargs = program.example_inputs
    with mock.patch.object(dynamo._compiler, "compile_module") as stop:
        dynamo.compile(program, arg_inputs=args, kwarg_inputs=kwargs, dryrun=True)
    return stop.call_args.args


def check(path, limit):
    """``same``, ``DIFFERENT`` or ``left out``, for each setting."""
    base = Settings(target="torch-tensorrt")
    try:
        call = its_lowering(path)
    except Exception as error:
        print(f"{path.stem}: its own lowering fails with {type(error).__name__}")
        return ["left out"] * 8
    loaded = LoadedModel(path, base)
    ops = {node.short_op: node.op for node in loaded.lowered(base).lowering.lowered.ops}
    excluded = next(
        (ops[name] for name in TO_EXCLUDE if name in ops),
        next(iter(ops.values()), "aten.abs.default"),
    )
    choices = product(("adjacency", "global"), (1, 5), ((), (excluded,)))
    settings = (base.replace(partitioner=p, min_block_size=n, exclude_ops=x) for p, n, x in choices)
    return [compare(loaded, call, each, limit) for each in settings]


def compare(loaded, call, settings, limit):
    def theirs():
        call[3].use_fast_partitioner = settings.partitioner == "adjacency"
        call[3].min_block_size = settings.min_block_size
        call[3].torch_executed_ops = set(map(qualified, settings.exclude_ops))
        return engines_of(load_torchtrt().package.dynamo._compiler.compile_module(*call))

    if (expected := in_a_fork(theirs, limit)) is None:
        return "left out"
    actual = {block.name: sorted(block.nodes) for block in loaded.partition(settings).engines}
    if actual != expected:
        print(f"{settings.flags()}:\n  ours   {actual}\n  theirs {expected}"[:1000])
    return "same" if actual == expected else "DIFFERENT"


def main():
    parser = argparse.ArgumentParser(
        "python -m tools.torchtrt_parity", description=__doc__.splitlines()[0]
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--limit", type=float, default=150, help="seconds for each of its runs")
    options, total = parser.parse_args(), Counter()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    for path in options.models:
        try:
            outcomes = Counter(check(path, options.limit))
        except TrtvizError as error:
            print(f"{path.stem}: {error}")
            outcomes = Counter(DIFFERENT=8)
        print(f"{path.stem}: {dict(outcomes)}", flush=True)
        total += outcomes
    print(f"In all: {dict(total)}")
    sys.exit(int(bool(total["DIFFERENT"] or not total["same"])))


if __name__ == "__main__":
    main()
