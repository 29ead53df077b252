"""A lowering pass that reads weights: ``linear(x, w, b) * 3`` becomes ``linear(x, 3w, 3b)``."""

import torch
from torch import fx, ops

import trtviz


@trtviz.lowering_pass
def fold_scale(program: trtviz.Program) -> None:
    program.rewrite(_scaled_linear, ops.aten.mul.Tensor)


def _scaled_linear(program: trtviz.Program, node: fx.Node) -> fx.Node | None:
    linear, factor = node.args
    if not trtviz.is_op(linear, ops.aten.linear) or len(linear.users) > 1:
        return None
    if not isinstance(factor, int | float) or trtviz.fake_of(linear).dtype != torch.float32:
        return None  # a scaled weight could overflow in half precision
    given = trtviz.arguments(linear)
    parameters = [given[name] for name in ("weight", "bias") if given[name] is not None]
    weights = [trtviz.weight_of(parameter) for parameter in parameters]
    if None in weights:  # one is computed while the model runs
        return None
    # ``map`` reads a weight only when an engine needs it. ``tensor()`` would read it now.
    scaled = [program.constant(weight.map(lambda content: content * factor)) for weight in weights]
    return program.call(ops.aten.linear.default, given["input"], *scaled)
