"""Running a program on its example inputs, for the passes and checks that need real values."""

from typing import Any

import torch
from torch import fx

from compiler.program.interpret import Interpreter, NodeObserver, Outcome
from compiler.program.ops import is_random
from compiler.program.program import Program


def reference_run(
    program: Program,
    observe: NodeObserver | None = None,
    inputs: list[Any] | None = None,
    interpreter: Interpreter | None = None,
) -> Outcome:
    """A run on the CPU. A random op draws the same numbers whichever others a pass removed."""

    def follow(node: fx.Node, value: Any) -> None:
        if is_random(node.target):
            torch.default_generator.manual_seed(0)
        if observe:
            observe(node, value)

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        given = program.example_inputs() if inputs is None else inputs
        return (interpreter or Interpreter()).run(program, given, follow)
