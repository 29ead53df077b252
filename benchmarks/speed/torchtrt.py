"""Torch-TensorRT's dry run, as its user does it. Run as ``MODEL [OP]``; prints one JSON object.

With an op, it compiles again in the warm process with that op excluded.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.speed.processes import peak_bytes
from compiler.targets.torchtrt.package import load_torchtrt


def dry_run(program: Any, excluded: set[str]) -> int:
    """Returns the number of engines."""
    args, kwargs = program.example_inputs
    module = load_torchtrt().package.dynamo.compile(
        program, arg_inputs=args, kwarg_inputs=kwargs, torch_executed_ops=excluded, dryrun=True
    )
    return sum("_run_on_acc" in name for name, _ in module.named_children())


def change(program: Any, op: str) -> dict[str, float]:
    figures: dict[str, float] = {}

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            figures[name] = time.perf_counter() - start
            return result

        return call

    partitioning = load_torchtrt().package.dynamo.partitioning
    partitioning.fast_partition = timed("partitioner", partitioning.fast_partition)
    engines = timed("change", dry_run)(program, {op})
    return figures | {"engines": engines}


def main(model: str, op: str = "") -> None:
    load_torchtrt()
    program = torch.export.load(model)
    dry_run(program, set())
    figures = {"reported_at": time.time(), "peak_bytes": peak_bytes()}
    print("\n" + json.dumps(figures | (change(program, op) if op else {})))


if __name__ == "__main__":
    main(*sys.argv[1:])
