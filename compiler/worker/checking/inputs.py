"""Inputs for a block on its own, made up from its shapes and from how it uses them."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import torch

from compiler.engine.spec import EngineSpec
from compiler.graph.expressions import evaluate
from compiler.graph.snapshot import Node, Snapshot
from compiler.program.inputs import index_limit
from compiler.runtime.known_answers import SeededInput

Integers = Literal["in the table", "counting", "zeros", "ones"]
UNIT_VARIANCE, POSITIVE, SMALL = (-math.sqrt(3), math.sqrt(3)), (0.05, 0.95), (-0.05, 0.05)
STYLES: tuple[tuple[tuple[float, float], Integers], ...] = (
    (UNIT_VARIANCE, "in the table"),
    (UNIT_VARIANCE, "counting"),
    (POSITIVE, "in the table"),
    (POSITIVE, "zeros"),
    (POSITIVE, "ones"),
    (SMALL, "in the table"),
)
"""A block may need positive numbers, distinct positions, or small values that fit in fp16."""

Inputs = tuple[SeededInput, ...]


def candidate_inputs(spec: EngineSpec, block: Snapshot, seed: int) -> Iterator[Inputs]:
    """The most searching first. Dynamic axes have the size that the engine is tuned for."""
    sizes = {name: span.opt for name, span in spec.ranges.items()}
    nodes = [block[name] for name in spec.boundary.inputs]
    seeds = range(seed * len(nodes), (seed + 1) * len(nodes))
    yield from dict.fromkeys(
        tuple(_seeded(block, node, sizes, *style, own) for node, own in zip(nodes, seeds))
        for style in STYLES
    )


def _seeded(
    block: Snapshot,
    node: Node,
    sizes: Mapping[str, int],
    floats: tuple[float, float],
    integers: Integers,
    seed: int,
) -> SeededInput:
    value = node.value
    if value.kind != "tensor":
        number = {"int": int, "float": float, "bool": bool}[value.kind]
        given = number(evaluate(value.expression, sizes))
        return SeededInput("", (), given, given, None)
    shape = tuple(int(evaluate(size, sizes)) for size in value.shape)
    dtype = getattr(torch, value.dtype)
    if dtype.is_floating_point:
        return SeededInput(value.dtype, shape, *floats, seed)
    if integers == "zeros":
        return SeededInput(value.dtype, shape, 0, 0, None)
    if integers == "ones" or "mask" in node.name:
        return SeededInput(value.dtype, shape, 1, 1, None)
    most = 1 if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**31 - 1)
    if integers == "counting":
        return SeededInput(value.dtype, shape, 0, most, None)
    is_data = dtype.itemsize == 1  # pixels and flags, rather than indices
    high = most if is_data else min(most, index_limit(block, node, sizes) - 1)
    return SeededInput(value.dtype, shape, 0, high, seed)
