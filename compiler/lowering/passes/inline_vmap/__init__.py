"""Turn a function under ``torch.vmap`` or in an ``associative_scan``, into ops on whole tensors."""

from __future__ import annotations

from typing import Any

from torch import fx

from compiler.graph.bodies import ASSOCIATIVE_SCAN, MAP, VMAP, every_op
from compiler.lowering.passes.decompose.tracing import Untraceable
from compiler.lowering.passes.inline_vmap.batching import batched, joined
from compiler.lowering.passes.inline_vmap.doubling import doubling
from compiler.lowering.passes.inline_wrappers import inline_wrappers
from compiler.lowering.rewriting.building import expand, permute
from compiler.lowering.rewriting.descent import in_every_graph
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.bodies import bodies_of, body_from
from compiler.program.capture import SnapshotRecorder
from compiler.program.load import written_sources
from compiler.program.ops import is_random, resolve
from compiler.program.program import Program, Replacement, calls_of, fake_of


def inline_vmap(program: Program) -> None:
    if calls_of(program, VMAP, ASSOCIATIVE_SCAN):
        program.rewrite(_mapped, VMAP)
        program.rewrite(_scanned, ASSOCIATIVE_SCAN)
        compute_sizes(program)


def _mapped(program: Program, node: fx.Node) -> Replacement | None:
    args: Any = node.args
    size, randomness, in_dims, out_dims, _, operands = args
    body, size = _plain_body(program, node), fake_of(size)
    given = [_moved(program, x, dim, 0) for x, dim in zip(operands, in_dims)]
    try:
        graph, has_axis = batched(body, [dim is not None for dim in in_dims], size, randomness)
    except Untraceable:
        return _as_loop(program, node, body, given)
    results = []
    for x, is_mapped, dim in zip(joined(program, graph, given), has_axis, out_dims):
        needs_axis = dim is not None and not is_mapped
        whole = expand(program, x, [size, *fake_of(x).shape]) if needs_axis else x
        results.append(_moved(program, whole, 0, dim))
    return results


def _as_loop(program: Program, node: fx.Node, body: Program, given: list[Any]) -> Any:
    """One sample at a time, unless that would change what is written or drawn."""
    args: Any = node.args
    in_dims, out_dims = args[2:4]
    graph = SnapshotRecorder(body).capture(f"{node.name}_graph")
    count = sum(dim is not None for dim in in_dims)  # the mapped operands come first
    draws = args[1] != "error" and any(is_random(resolve(x.op)) for x in every_op(graph))
    has_weights = any(x.kind == "weight" for x in graph.nodes)
    if draws or has_weights or not count or None in out_dims or any(written_sources(body)):
        return None
    fakes = tuple(fake.movedim(dim, 0) for fake, dim in zip(fake_of(node), out_dims))
    arguments = body_from(graph, program.fakes), given[:count], given[count:]
    loop = program.add(resolve(MAP), arguments, {}, fakes)
    return [_moved(program, program.item(loop, i), 0, dim) for i, dim in enumerate(out_dims)]


def _scanned(program: Program, node: fx.Node) -> Replacement | None:
    try:
        return doubling(program, node, _plain_body(program, node))
    except Untraceable:
        return None


def _plain_body(program: Program, node: fx.Node) -> Program:
    """A copy of the node's body, with the regions within it inlined."""
    [body] = bodies_of(node)
    copy = body_from(body.snapshot, program.fakes).program
    copy.settings, copy.current_pass = program.settings, program.current_pass
    for step in (inline_wrappers, inline_vmap):
        in_every_graph(copy, body.snapshot, step)
    return copy


def _moved(program: Program, x: Any, source: int | None, destination: int | None) -> Any:
    if source is None or destination is None:
        return x
    rank = fake_of(x).dim()
    order = list(range(rank))
    order.insert(destination % rank, order.pop(source))
    return permute(program, x, order)
