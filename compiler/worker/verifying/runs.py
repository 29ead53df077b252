"""Runs that give the same results each time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from compiler.program.full_precision import full_precision
from compiler.program.interpret import Interpreter, Outcome
from compiler.program.program import Program


def watched_run(
    interpreter: Interpreter, program: Program, inputs: Sequence[Any], names: Collection[str] = ()
) -> tuple[Outcome, dict[str, Any]]:
    """One repeatable run, and a copy on the CPU of the value of each node in ``names``."""
    seen = {}

    def keep(node: fx.Node, value: Any) -> None:
        if node.name in names:
            seen[node.name] = (
                value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else value
            )

    with exact_eager():
        return interpreter.run(program, inputs, keep), seen


@contextmanager
def exact_eager() -> Iterator[None]:
    """The same random numbers on each run, and full fp32 in PyTorch's own kernels."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with full_precision(), torch.random.fork_rng(gpus):
        # ``torch.manual_seed`` would also seed the other GPUs, and a CUDA that has yet to start.
        torch.default_generator.manual_seed(0)
        if gpus:
            torch.cuda.manual_seed(0)
        yield
