"""Give max pooling and batch norm one result where the model reads only the first."""

from __future__ import annotations

from torch import fx, ops

from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, Replacement, fake_of

aten = ops.aten
POOLS = [f"aten.max_pool{rank}d_with_indices.default" for rank in (1, 2, 3)]
BATCH_NORMS = (
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_no_update.default,
)


def drop_unused_indices(program: Program) -> None:
    program.rewrite(_pool, *POOLS)
    program.rewrite(_batch_norm, *BATCH_NORMS)


def _pool(program: Program, node: fx.Node) -> Replacement | None:
    if _others_are_read(node):
        return None
    op = getattr(aten, base_name(node.target).removesuffix("_with_indices")).default
    return [program.add(op, node.args, dict(node.kwargs), fake_of(node)[0]), None]


def _batch_norm(program: Program, node: fx.Node) -> Replacement | None:
    if _others_are_read(node):
        return None
    named = arguments(node)
    tensors = [named[name] for name in ("input", "weight", "bias", "running_mean", "running_var")]
    args = *tensors, named.get("training", False), named["momentum"], named["eps"], False
    first, *others = fake_of(node)
    return [program.add(aten.batch_norm.default, args, {}, first), *(None for _ in others)]


def _others_are_read(node: fx.Node) -> bool:
    return any(item.args[1] != 0 and item.users for item in node.users)
