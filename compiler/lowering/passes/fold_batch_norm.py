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


def fold_batch_norm(program: Program) -> None:
    program.rewrite(_fold, "aten.batch_norm")
    program.rewrite(_fold_frozen, *(f"aten.{name}.Tensor" for name in ("mul", "div")))


def _fold(program: Program, norm: fx.Node) -> fx.Node | None:
    conv = arguments(norm)["input"]
    if not (_is_low(program, conv) and _is_foldable(conv) and (folded := _scale_and_shift(norm))):
        return None
    return _fused(program, conv, *folded)


def _is_low(program: Program, conv: fx.Node) -> bool:
    return program.settings.precision != "fp32" or fake_of(conv).dtype.itemsize == 2


def _fold_frozen(program: Program, product: fx.Node) -> None:
    """From the product, follows the steps with one constant for each channel, both ways."""
    steps = [product]
    while (before := _stepped_from(steps[0])) and len(before.users) == 1 and _stepped_from(before):
        steps.insert(0, before)
    if not (conv := _stepped_from(steps[0])) or not _is_foldable(conv):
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


def _is_foldable(conv: fx.Node) -> bool:
    if conv.op != "call_function" or base_name(conv.target) not in CONVOLUTIONS:
        return False
    given = arguments(conv)
    is_batched = fake_of(conv).dim() == fake_of(given["weight"]).dim()
    is_constant = _are_constant(given["weight"], given["bias"])
    return len(conv.users) == 1 and is_batched and is_constant and not given.get("transposed")


def _scale_and_shift(norm: fx.Node) -> tuple[torch.Tensor, torch.Tensor] | None:
    given = arguments(norm)
    if given["training"] or not _are_constant(*(given[name] for name in PARAMETERS)):
        return None
    weights = [weight_of(given[name]) for name in PARAMETERS]
    try:
        return folded_statistics(weights, given["eps"], is_low=True)
    except WeightsMissing:
        return None


def _are_constant(*nodes: Any) -> bool:
    return all(node is None or weight_of(node) for node in nodes)
