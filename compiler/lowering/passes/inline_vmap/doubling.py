"""An associative scan in few, wide steps: each combines every row with the one a distance before.

The distance doubles, so ``n`` rows take ``log2(n)`` steps. A loop over the rows would take ``n``.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, ops

from compiler.graph.bodies import WHILE_LOOP
from compiler.lowering.passes.inline_vmap.batching import Batched, batched, joined
from compiler.lowering.rewriting.building import arange, clone, reshape
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.bodies import new_body
from compiler.program.fakes import size_of
from compiler.program.ops import resolve
from compiler.program.program import Program, fake_of

aten = ops.aten
Nodes = Sequence[Any]


def doubling(program: Program, node: fx.Node, combine: Program) -> Nodes:
    args: Any = node.args
    _, rows, shared = args
    length = fake_of(rows[0]).shape[0]
    wide = batched(combine, [*[True] * 2 * len(rows), *[False] * len(shared)], length, "error")
    if isinstance(fixed := size_of(length), str):
        return _as_loop(program, node, wide, rows, shared)
    for power in range((fixed - 1).bit_length()):
        rows = _step(program, wide, 1 << power, rows, shared)
    return rows if fixed > 1 else [clone(program, x) for x in rows]


def _step(program: Program, wide: Batched, distance: Any, rows: Nodes, shared: Nodes) -> Nodes:
    length = fake_of(rows[0]).shape[0]
    earlier = program.call(aten.sub.Tensor, arange(program, length), distance)
    exists = program.call(aten.ge.Scalar, earlier, 0)
    places = program.call(aten.clamp_min.default, earlier, 0)
    before = [program.call(aten.index_select.default, x, 0, places) for x in rows]
    results = []
    for x, combined in zip(rows, joined(program, wide.graph, [*before, *rows, *shared])):
        mask = reshape(program, exists, [length, *[1] * (fake_of(x).dim() - 1)])
        results.append(program.add(aten.where.self, (mask, combined, x), {}, fake_of(x)))
    return results


def _as_loop(program: Program, node: fx.Node, wide: Batched, rows: Nodes, shared: Nodes) -> Any:
    count = len(rows)

    def test(inner: Program, given: Nodes) -> Nodes:
        length = inner.call(aten.sym_size.int, given[1], 0)
        return [inner.call(aten.lt.Scalar, given[0], length)]

    def trip(inner: Program, given: Nodes) -> Nodes:
        distance, *rest = given
        stepped = _step(inner, wide, distance, rest[:count], rest[count:])
        compute_sizes(inner)
        return [inner.call(aten.mul.Tensor, distance, 2), *stepped]

    carried = [program.constant(torch.tensor(1)), *rows]
    inputs = {f"operand{place}": fake_of(x) for place, x in enumerate([*carried, *shared])}
    bodies = [new_body(program, node, f"{node.name}_{f.__name__}", inputs, f) for f in (test, trip)]
    fakes = tuple(map(fake_of, carried))
    loop = program.add(resolve(WHILE_LOOP), (*bodies, carried, shared), {}, fakes)
    return [program.item(loop, index + 1) for index in range(count)]
