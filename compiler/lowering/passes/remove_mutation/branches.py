"""Control flow whose bodies write to their operands, as control flow and then plain writes."""

from collections.abc import Callable
from typing import Any

from torch import fx, ops

from compiler.base.errors import InputError
from compiler.graph.snapshot import Snapshot
from compiler.lowering.passes.inline_wrappers import inline_wrappers
from compiler.lowering.rewriting.building import clone
from compiler.program.capture import describe
from compiler.program.load import written_sources
from compiler.program.ops import as_list, holds_bodies, op_name
from compiler.program.program import Body, Program, fake_of, is_op

Purifier = Callable[[Program], None]


def hoist_writes(program: Program, purify: Purifier) -> None:
    for node in program.ops:
        if holds_bodies(node) and (places := _written(node, purify)):
            if not is_op(node, "higher_order.cond"):
                raise InputError(
                    f"The body of {node.name} ({op_name(node.target)}) writes to a tensor from "
                    "outside it. Have it return the new value instead, and export again."
                )
            with program.rewriting(node):
                _hoist(program, node, places)


def _written(node: fx.Node, purify: Purifier) -> list[int]:
    """Which operands a body writes. If it may write any, the bodies are made pure."""
    args: Any = node.args
    bodies = [argument.program for argument in args if isinstance(argument, Body)]
    if not any(any(written_sources(body)) or body.output.kwargs for body in bodies):
        return []
    for body in bodies:
        inline_wrappers(body)
        purify(body)
    written = (
        index
        for body in bodies
        for index, operand in enumerate(body.placeholders)
        if operand.name in body.output.kwargs
    )
    return sorted(set(written))


def _hoist(program: Program, node: fx.Node, places: list[int]) -> None:
    args: Any = node.args
    test, *branches, operands = args
    own, targets = as_list(fake_of(node)), [operands[place] for place in places]
    bodies = [_returning(branch, places) for branch in branches]
    fakes = (*own, *map(fake_of, targets))
    made = program.add(node.target, (test, *bodies, operands), {}, fakes)  # type: ignore[arg-type]
    results = [program.item(made, index) for index in range(len(fakes))]
    for target, value in zip(targets, results[len(own) :]):
        program.add(ops.aten.copy_.default, (target, value), {}, fake_of(target))
    program.replace(node, results if isinstance(fake_of(node), tuple) else results[0])


def _returning(branch: Body, places: list[int]) -> Body:
    """The branch, with those operands' final values as further results."""
    body, output = branch.program, branch.program.output
    operands = [body.placeholders[place] for place in places]
    with body.rewriting(output):
        finals = [output.kwargs.get(x.name) or clone(body, x) for x in operands]
    output.args, output.kwargs = (*output.args, *finals), {}
    return Body(Snapshot(branch.snapshot.name, tuple(map(describe, body.graph.nodes))), body)
