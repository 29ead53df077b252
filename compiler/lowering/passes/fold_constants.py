"""Compute what depends only on weights and constants once, when it is first needed."""

import torch

from compiler.lowering.rewriting.constants import ConstantFolder, constant_nodes
from compiler.lowering.rewriting.repeats import leave_repeats, store_batches_once
from compiler.lowering.rewriting.unfolded import explain_unfolded
from compiler.program.program import Program, fake_of, is_erased


def fold_constants(program: Program) -> None:
    store_batches_once(program)
    constants, folder = constant_nodes(program), ConstantFolder()
    for node in constants:  # a repeat that is left to the engine may feed a folded node too
        folder.add(node)
    leave_repeats(program, constants)
    explain_unfolded(program, constants)
    edge = [
        node
        for node in constants
        if isinstance(fake_of(node), torch.Tensor) and any(x not in constants for x in node.users)
    ]
    for node, weight in [(node, folder.weight(node)) for node in edge]:
        if not is_erased(node):
            with program.rewriting(node):
                program.replace(node, program.constant(weight))
