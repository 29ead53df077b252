"""In fp16 and bf16, fold a batch norm into the weights of the convolution before it.

TensorRT does that by itself in fp32 only.
"""

from typing import Any

import torch
from torch import fx

from compiler.convert.families.batch_norm import folded_statistics
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, fake_of, origin_of, weight_of
from compiler.program.weights import Weight, WeightsMissing

CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution")
PARAMETERS = ("weight", "bias", "running_mean", "running_var")
LARGEST_SCALE = 1024
"""A kernel that is multiplied by more might overflow fp16."""


def fold_batch_norm(program: Program) -> None:
    program.rewrite(_fold, "aten.batch_norm")


def _fold(program: Program, norm: fx.Node) -> fx.Node | None:
    conv = arguments(norm)["input"]
    is_low = program.settings.precision != "fp32" or fake_of(conv).dtype.itemsize == 2
    if not (is_low and _is_foldable(conv) and (folded := _scale_and_shift(norm))):
        return None
    (scale, shift), given, dtype = folded, arguments(conv), fake_of(conv).dtype
    if scale.abs().max() > LARGEST_SCALE:
        return None
    kernel, bias = weight_of(given["weight"]), weight_of(given["bias"])
    assert kernel is not None
    factors = scale.reshape(-1, *[1] * (len(kernel.shape) - 1))
    scaled = Weight(dtype, kernel.shape, lambda: (kernel.tensor() * factors).to(dtype))
    shift = shift if bias is None else shift + bias.tensor() * scale
    given = given | {"weight": program.constant(scaled), "bias": program.constant(shift.to(dtype))}
    fused = program.add(conv.target, list(given.values()), {}, fake_of(norm))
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
