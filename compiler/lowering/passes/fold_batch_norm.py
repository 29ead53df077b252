"""Fold a batch norm into the weights of the convolution before it.

TensorRT does that by itself for ``batch_norm`` in fp32 only. A frozen one, which detection models
write as a product and a sum, is folded in every precision.
"""

import math
import operator
from typing import Any

import torch
from torch import fx

from compiler.convert.families.batch_norm import LARGEST_OFFSET, folded_statistics
from compiler.program.fakes import size_of
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, fake_of, is_op, origin_of, weight_of
from compiler.program.weights import Weight, WeightsMissing

CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution")
PARAMETERS = ("weight", "bias", "running_mean", "running_var")
STEPS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
LARGEST_SCALE = 1024
"""A kernel that is multiplied by more might overflow fp16."""
TOO_LARGE = f"It scales a channel by more than {LARGEST_SCALE:,}, which might overflow the kernel."
TOO_FAR = (
    f"A mean is over {LARGEST_OFFSET} deviations from 0, so folding would lose too many digits."
)


def fold_batch_norm(program: Program) -> None:
    program.rewrite(_fold, "aten.batch_norm")
    program.rewrite(_fold_frozen, *(f"aten.{name}.Tensor" for name in ("mul", "div")))


def _fold(program: Program, norm: fx.Node) -> fx.Node | None:
    given = arguments(norm)
    conv = given["input"]
    if why := _obstacle(conv):
        return program.leave(norm, why)
    if not _is_low(program, conv):
        return program.leave(norm, "In fp32, TensorRT folds it by itself.")
    if given["training"] or not _are_constant(*(given[name] for name in PARAMETERS)):
        return program.leave(norm, "It is in training mode, or its parameters are not constants.")
    try:
        weights = [weight_of(given[name]) for name in PARAMETERS]
        folded = folded_statistics(weights, given["eps"], is_low=True)
    except WeightsMissing:
        return program.leave(norm, "Its weights cannot be read.")
    if folded is None:
        return program.leave(norm, TOO_FAR)
    return _fused(program, conv, *folded) or program.leave(norm, TOO_LARGE)


def _is_low(program: Program, conv: fx.Node) -> bool:
    return program.settings.precision != "fp32" or fake_of(conv).dtype.itemsize == 2


def _fold_frozen(program: Program, product: fx.Node) -> None:
    """From the product, follows the steps with one constant for each channel, both ways."""
    steps = [product]
    while (before := _stepped_from(steps[0])) and len(before.users) == 1 and _stepped_from(before):
        steps.insert(0, before)
    if not (conv := _stepped_from(steps[0])):
        return
    if why := _obstacle(conv):
        if base_name(conv.target).startswith("conv"):  # elsewhere it is no norm, but any product
            program.leave(product, why)
        return
    while len(steps[-1].users) == 1 and _stepped_from(after := next(iter(steps[-1].users))):
        steps.append(after)
    try:
        scale, shift = _composed(steps)
    except WeightsMissing:
        return
    if shift.abs().max() <= (LARGEST_OFFSET if _is_low(program, conv) else math.inf):
        with program.rewriting(steps[-1]):
            if fused := _fused(program, conv, scale, shift):
                program.replace(steps[-1], fused)
            else:
                program.leave(product, TOO_LARGE)
    else:
        program.leave(product, TOO_FAR)


def _stepped_from(node: fx.Node) -> fx.Node | None:
    """The tensor that a node scales or shifts, if it does so by a constant for each channel."""
    if not is_op(node, *(f"aten.{name}.Tensor" for name in STEPS)) or node.kwargs:
        return None
    x, constant = node.args[:2]
    if weight_of(x) and base_name(node.target) in ("add", "mul"):
        x, constant = constant, x
    if not isinstance(x, fx.Node) or not (weight := weight_of(constant)) or len(node.args) > 2:
        return None
    fake, result = fake_of(x), fake_of(node)
    if not torch.is_tensor(fake) or fake.dim() < 3 or fake.dtype != result.dtype:
        return None
    per_channel = [size_of(fake.shape[1]), *[1] * (fake.dim() - 2)]
    return x if list(weight.shape) in (per_channel, [1, *per_channel]) else None


def _composed(steps: list[fx.Node]) -> tuple[torch.Tensor, torch.Tensor]:
    scale = torch.ones(int(fake_of(steps[0]).shape[1]), dtype=torch.float64)
    shift = torch.zeros_like(scale)
    for step in steps:
        name, weight = base_name(step.target), next(filter(None, map(weight_of, step.args)))
        constant = weight.tensor().flatten().double()
        shift = STEPS[name](shift, constant)
        scale = STEPS[name](scale, constant) if name in ("mul", "div") else scale
    return scale, shift


def _fused(
    program: Program, conv: fx.Node, scale: torch.Tensor, shift: torch.Tensor
) -> fx.Node | None:
    given, dtype = arguments(conv), fake_of(conv).dtype
    if not scale.abs().max() <= LARGEST_SCALE:
        return None
    kernel, bias = weight_of(given["weight"]), weight_of(given["bias"])
    assert kernel is not None
    factors = scale.reshape(-1, *[1] * (len(kernel.shape) - 1))
    scaled = Weight(dtype, kernel.shape, lambda: (kernel.tensor() * factors).to(dtype))
    shift = shift if bias is None else shift + bias.tensor() * scale
    given = given | {"weight": program.constant(scaled), "bias": program.constant(shift.to(dtype))}
    fused = program.add(conv.target, list(given.values()), {}, fake_of(conv))  # type: ignore[arg-type]
    # Users look for it at the convolution's line and module.
    own = origin_of(fused)
    fused.meta["origin"] = origin_of(conv)._replace(
        nodes=own.nodes, ops=own.ops, made_by=own.made_by
    )
    return fused


def _obstacle(conv: fx.Node) -> str:
    """Why nothing can be folded into this node; empty if it can."""
    if conv.op != "call_function" or not base_name(conv.target).startswith("conv"):
        return f"It follows {conv.name}, which is no convolution."
    if base_name(conv.target) not in CONVOLUTIONS or arguments(conv).get("transposed"):
        return f"It follows {conv.name}, and only a plain convolution can take it in."
    given = arguments(conv)
    if len(conv.users) > 1:
        return f"Other nodes read {conv.name} as it is before the norm."
    if not _are_constant(given["weight"], given["bias"]):
        return f"The weights of {conv.name} are not constants."
    is_batched = fake_of(conv).dim() == fake_of(given["weight"]).dim()
    return "" if is_batched else f"The input of {conv.name} has no batch axis."


def _are_constant(*nodes: Any) -> bool:
    return all(node is None or weight_of(node) for node in nodes)
