"""Runs that give the same results each time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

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
    """The same random numbers on each run, and full fp32 in PyTorch's own GPU kernels."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            torch.manual_seed(0)
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
