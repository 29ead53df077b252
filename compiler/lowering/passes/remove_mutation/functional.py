"""The pure form of a node that writes in place."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.lowering.rewriting.building import cast, clone, expand, same_shape, tensor_fake
from compiler.program.ops import (
    ON_COPIES,
    arguments,
    as_list,
    base_name,
    op_name,
    resolve,
    written_by,
)
from compiler.program.private import Parameter, parameters
from compiler.program.program import Program, fake_of

aten = ops.aten
GIVE_BOOL = ("eq", "ne", "lt", "le", "gt", "ge", "greater", "less", "not_equal", "logical_")
CREATION_OPTIONS = ("dtype", "layout", "device", "pin_memory")


class Pure(NamedTuple):
    written: list[fx.Node]
    """The new value of each tensor that the node wrote."""
    results: list[fx.Node] | None = None
    """The node's results, unless they are the written tensors themselves."""


def pure_form(program: Program, node: fx.Node) -> Pure:
    name, targets = base_name(node.target), written_by(node)
    if name in ("copy_", "fill_", "zero_"):
        _, *rest = arguments(node).values()
        return Pure([_assigned(program, fake_of(targets[0]), rest[0] if rest else 0)])
    if node.target is aten.batch_norm.default and len(targets) == 2:
        return _training_batch_norm(program, node)
    if op := pure_op(node.target):
        values = _computed(program, node, op)
        # ``out=`` resizes its tensor if need be, so the node's own results have the last word.
        fakes = as_list(fake_of(node)) or map(fake_of, targets)
        return Pure([cast(program, value, fake.dtype) for value, fake in zip(values, fakes)])
    return _on_copies(program, node, targets)


@cache
def pure_op(op: Any) -> Any:
    """The ATen overload that computes what an in-place or ``out=`` one writes, if there is one."""
    name, schema = base_name(op), parameters(op) or ()
    if _is_in_place(name) and not any(parameter.is_written for parameter in schema[1:]):
        name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    elif not name or not _writes_out(schema):
        return None
    wanted = _shape_of([p for p in schema if not (p.is_written and p.keyword_only)])
    for packet in filter(None, (getattr(aten, n, None) for n in (f"{name}_functional", name))):
        for overload in (getattr(packet, key) for key in packet.overloads()):
            theirs = parameters(overload) or ()
            if _shape_of(theirs) == wanted and not any(p.is_written for p in theirs):
                return overload
    return None


def _is_in_place(name: str) -> bool:
    return name.startswith("__i") if name.endswith("__") else name.endswith("_")


def _writes_out(schema: tuple[Parameter, ...]) -> bool:
    written = [parameter.keyword_only for parameter in schema if parameter.is_written]
    return bool(written) and all(written)


def _shape_of(schema: Any) -> list[tuple[str, str]]:
    """What two overloads must agree on. Creation ops take options that ``out=`` implies."""
    kept = (p for p in schema if not (p.keyword_only and p.name in CREATION_OPTIONS))
    return [(p.name if p.keyword_only else "", p.type) for p in kept]


def _assigned(program: Program, target: Any, source: Any) -> fx.Node:
    """Never a function of the old value, which may hold NaN or inf."""
    if not isinstance(fake_of(source), torch.Tensor):
        fake = tensor_fake(program, target.dtype, target.shape)
        args = list(target.shape), source
        return program.add(aten.full.default, args, {"dtype": target.dtype}, fake)
    value = expand(program, cast(program, source, target.dtype), target.shape)
    return clone(program, value)


def _computed(program: Program, node: fx.Node, op: Any) -> list[fx.Node]:
    named, target = arguments(node), fake_of(written_by(node)[0])
    schema = parameters(op) or ()
    values = list(named.values())
    args = values[: sum(not parameter.keyword_only for parameter in schema)]
    args = (
        args[: len(node.args)] if node.kwargs.keys().isdisjoint(list(named)[: len(args)]) else args
    )
    keywords = {parameter.name for parameter in schema if parameter.keyword_only}
    kwargs = {key: value for key, value in node.kwargs.items() if key in keywords}
    if "dtype" in keywords and kwargs.get("dtype") is None:  # sums and the like take it from there
        kwargs["dtype"] = target.dtype
    fake = target if _keeps_dtype(node, target) else program.infer(op, args, kwargs)
    made = program.add(op, args, kwargs, fake)
    if isinstance(fake, torch.Tensor):
        return [made]
    return [program.item(made, index) for index in range(len(fake))]


def _keeps_dtype(node: fx.Node, target: Any) -> bool:
    """True in the usual case, which is then spared the fake mode."""
    name = base_name(node.target)
    operands = (fake_of(source) for source in node.all_input_nodes)
    return (
        _is_in_place(name)
        and isinstance(fake_of(node), torch.Tensor)
        and target.is_floating_point()
        and not name.startswith(GIVE_BOOL)
        and all(x.dtype in (target.dtype, torch.bool) for x in operands if torch.is_tensor(x))
    )


def _training_batch_norm(program: Program, node: fx.Node) -> Pure:
    op, (*args, _) = aten._native_batch_norm_legit_functional.default, arguments(node).values()
    if any(isinstance(size, int) and size == 0 for size in fake_of(node).shape):
        # batch_norm learns nothing from an empty batch, which the functional op does not allow for.
        unchanged = [clone(program, statistic) for statistic in written_by(node)]
        return Pure(unchanged, [clone(program, args[0])])
    made = program.call(op, *args)
    return Pure([program.item(made, 3), program.item(made, 4)], [program.item(made, 0)])


def _on_copies(program: Program, node: fx.Node, targets: list[fx.Node]) -> Pure:
    namespace, name, overload = op_name(node.target).split(".")
    op, own = resolve(f"{namespace}.{name}{ON_COPIES}.{overload}"), as_list(fake_of(node))
    gives_targets = _is_in_place(name) or _writes_out(parameters(node.target) or ())
    gives_targets &= len(own) == len(targets) and all(map(torch.is_tensor, own))
    fakes = (*own, *(own if gives_targets else map(fake_of, targets)))
    made = program.add(op, node.args, dict(node.kwargs), fakes)
    made.meta["note"] = f"Runs {op_name(node.target)} on copies of the tensors that it writes."
    items = [program.item(made, index) for index in range(len(fakes))]
    if not own:
        program.pass_name(node, made)
    return Pure(items[len(own) :], None if gives_targets else items[: len(own)])


def resizes(target: fx.Node, value: fx.Node) -> bool:
    return not same_shape(fake_of(target).shape, fake_of(value).shape)
