"""Our own decompositions: from torch's ``prims`` back to ATen, and where torch has no fit one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, ops

from compiler.lowering.passes.decompose.preconditions import with_preconditions
from compiler.lowering.rewriting import fused_attention
from compiler.program.ops import base_name, is_pointwise, op_name
from compiler.program.private_lowering import torch_decompositions

aten = ops.aten
Decomposition = Callable[..., Any]
F = TypeVar("F", bound=Decomposition)

_OWN: dict[str, Decomposition] = {}
_PRIMS_BY_NAME = (
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor "
    "cat ceil clone cos cosh eq erf erfc exp exp2 expm1 floor fmax fmin fmod ge gt hypot isfinite "
    "le log log10 log1p log2 lt maximum minimum mul ne neg pow reciprocal remainder reshape round "
    "rsqrt sign signbit sin sinh sqrt sub tan tanh trunc where amax amin sum as_strided"
)


def decompositions_for(op: Any) -> list[Decomposition]:
    """In the order in which to try them."""
    name = op_name(op)
    own = _OWN.get(name) or _OWN.get(name.rpartition(".")[0])
    ways = [*([own] if own else []), *([] if _is_primitive(op) else torch_decompositions(op))]
    return [with_preconditions(op, way) for way in ways]


def _is_primitive(op: Any) -> bool:
    """Such as lgamma. Finding that out by tracing would cost a second, to start the fake mode."""
    name = base_name(op)
    return is_pointwise(op) and f"prims.{name}" not in _OWN and hasattr(ops.prims, name)


def _for(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        _OWN.update(dict.fromkeys(names, function))
        return function

    return register


_OWN |= {f"prims.{name}": getattr(torch, name) for name in _PRIMS_BY_NAME.split()}
_OWN |= {
    "prims.convert_element_type": lambda x, dtype: x.to(dtype),
    "prims.view_of": aten.alias,
    "prims.transpose": torch.permute,
    "prims.rev": torch.flip,
    "prims.squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "prims.collapse": torch.flatten,
    "prims.collapse_view": torch.flatten,
    "prims.split_dim": lambda x, axis, size: x.unflatten(axis, (size, x.shape[axis] // size)),
    "prims.device_put": lambda x, *_, **__: aten.alias(x),
    "prims.var": lambda x, axes, correction=1, **_: torch.var(x, axes, correction=correction),
    "prims.erf_inv": torch.erfinv,
    "aten._native_multi_head_attention": fused_attention.multi_head_attention,
    "aten._transformer_encoder_layer_fwd": fused_attention.encoder_layer,
}


@_for("prims.div")
def _divide(x: Any, y: Any) -> Tensor:
    is_whole = not torch.result_type(x, y).is_floating_point
    return torch.div(x, y, rounding_mode="trunc") if is_whole else torch.div(x, y)


@_for("prims.broadcast_in_dim")
def _broadcast_in_dim(x: Tensor, shape: list[int], axes: list[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)


@_for("prims.iota")
def _iota(length: int, *, start: int, step: int, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.arange(length, dtype=dtype) * step + start


@_for("prims.prod")
def _product(x: Tensor, axes: list[int], **_: Any) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, dtype=x.dtype)
    return x


@_for("aten.copy.default")
def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return torch.empty_like(target).copy_(source)


@_for("aten.fill")
def _fill(target: Tensor, value: Any) -> Tensor:
    return torch.empty_like(target).fill_(value)


@_for("aten.rrelu.default")
def _rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, *_: Any) -> Tensor:
    """In eval mode, since a random node is never decomposed."""
    return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)


@_for("aten.multilabel_margin_loss_forward.default")
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """torch's own decomposition also counts the labels after the -1 that ends a row."""
    scores, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    classes = scores.shape[1]
    is_label = (labels < 0).cumsum(1) == 0
    is_named = (labels[:, :, None] == torch.arange(classes)) & is_label[:, :, None]
    is_target = is_named.any(1)
    chosen = scores.gather(1, labels.clamp(0, classes - 1))
    margins = (1 - chosen[:, :, None] + scores[:, None, :]).clamp(min=0)
    counts = is_label[:, :, None] & ~is_target[:, None, :]
    losses = (torch.where(counts, margins, 0).sum((1, 2)) / classes).reshape(x.shape[:-1])
    reduced = (torch.clone, torch.mean, torch.sum)[reduction](losses)
    return reduced, is_target.to(x.dtype).reshape(target.shape)
