"""Hiding the nodes for graph breaks from a pass of Torch-TensorRT that would fail on them."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import fx

from compiler.graph.breaks import GRAPH_BREAK
from compiler.program.ops import resolve

CASTING_PASS = "rule_based_autocast"


@contextmanager
def breaks_unseen(module: fx.GraphModule, pass_name: str) -> Iterator[None]:
    """Its autocast casts the arguments of every op but an autocast region, and fails on a list.

    A break is no op of the user's, so it must neither be cast nor be blamed.
    """
    target = resolve(GRAPH_BREAK)
    breaks = [n for n in module.graph.nodes if pass_name == CASTING_PASS and n.target is target]
    for node in breaks:
        node.target = resolve("higher_order.wrap_with_autocast")
    try:
        yield
    finally:
        for node in breaks:
            node.target = target
        if breaks:
            module.recompile()
