"""Copying one program's nodes into another."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from compiler.program.program import Program

Copier = Callable[[fx.Node, Any, Any], fx.Node]
"""Adds the copy of a node, given its arguments in the outer program."""


def inline(program: Program, body: Program, operands: Sequence[Any], copy: Copier) -> list[Any]:
    """The results of ``body`` on ``operands``, as nodes of ``program``."""
    copies = dict(zip(body.placeholders, operands, strict=True))
    for node in body.graph.nodes:
        if node.op == "get_attr":
            copies[node] = program.constant(node.meta["weight"])
        elif node.op == "call_function":
            args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
            copies[node] = copy(node, args, dict(kwargs))
    return list(fx.map_arg(body.output.args, copies.__getitem__))
