"""Scaled dot-product attention, as the products that TensorRT fuses: its own layer is no faster."""

import math

import torch
from torch import ops

from compiler.convert.families.matrix import multiply
from compiler.convert.network import Network
from compiler.convert.registry import Decline, converter
from compiler.convert.shaping import arange, expand, reduce, reshape, size, sizes, unsqueeze
from compiler.convert.tensor import Operand, Tensor
from compiler.convert.workarounds.attention_sums import in_fp32, needs_fp32
from compiler.convert.workarounds.unrolling import LONGEST_UNROLLED
from compiler.device.dtypes import DYNAMIC

aten = ops.aten
AttentionResults = list[Tensor | None]


@converter(aten.scaled_dot_product_attention)
def attention(
    net: Network,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
    enable_gqa: bool,
) -> Tensor:
    if dropout:
        raise Decline("its dropout is random", "Pass dropout_p=0 outside training.")
    query, key, value = (x.to(net.dtype) for x in (query, key, value))
    if enable_gqa:
        key, value = (_repeat_heads(x, query) for x in (key, value))
    # Scaling the query rather than the scores keeps fp16 from overflowing.
    query = _scaled(query, scale)
    if mask is None:
        return _attend(query, key, value, _causal_bias(query, key) if is_causal else None)
    bias = _additive(mask, query.dtype)
    if is_causal:
        bias = bias + _causal_bias(query, key)
    elif _shows_each_query_a_key(mask):
        return _attend(query, key, value, bias)
    # A query that may see no key gives zeros, not NaN. Neither cure breaks up the fusion.
    is_empty = reduce(bias, "MAX", [-1], keepdim=True).equals(-math.inf)
    if _is_for_every_query(bias, query):
        # This one takes no kernel of its own, since the fused kernel gets a copy of the values.
        return _attend(query, key, net.where(is_empty, 0, value), net.where(is_empty, 0, bias))
    return net.where(is_empty, 0, _attend(query, key, value, bias))


@converter(aten._scaled_dot_product_flash_attention_for_cpu)
def flash_for_cpu(
    net: Network,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: Operand | None,
) -> AttentionResults:
    return efficient(net, query, key, value, attn_mask, False, dropout, is_causal, scale=scale)


@converter(aten._scaled_dot_product_flash_attention.default)
def flash(
    net: Network,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
) -> AttentionResults:
    """This kernel alone aligns its causal mask with the last key."""
    if is_causal and (query.shape[-2] != key.shape[-2] or query.shape[-2] == DYNAMIC):
        mask = _causal_bias(query, key, size(key, -2) - size(query, -2))
        return efficient(net, query, key, value, mask, False, dropout, False, scale=scale)
    return efficient(net, query, key, value, None, False, dropout, is_causal, scale=scale)


@converter(aten._scaled_dot_product_efficient_attention, aten._scaled_dot_product_cudnn_attention)
def efficient(
    net: Network,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
) -> AttentionResults:
    """The other results serve the backward pass; a node whose users read them is declined."""
    y = attention(net, query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=True)
    return [y, *[None] * (len(net.result) - 1)]


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    scores = multiply(query, key, transposed=True)
    scores = scores if bias is None else scores + bias
    net, last = query.network, 1 << scores.rank - 1
    if 0 < query.shape[-1] <= LONGEST_UNROLLED:
        return multiply(net.add("softmax", scores, axes=last), value)
    # Unguarded: a gather here would undo the fusion, which keeps fp16 scores from overflowing.
    # The gather that follows a short product covers this softmax too.
    given = in_fp32([scores]) if needs_fp32("softmax", [scores]) else [scores]
    return multiply(net.output(net.layer("softmax", *given, axes=last)).to(scores.dtype), value)


def _scaled(query: Tensor, scale: Operand | None) -> Tensor:
    net, width = query.network, size(query, -1)
    if scale is None:
        scale = max(width, 1) ** -0.5 if isinstance(width, int) else width.to(torch.float32) ** -0.5
    if scale == 1:
        return query
    # TensorRT moves a factor in fp16 to after the product, but not one between two casts.
    dtype = torch.float32 if query.dtype == torch.float16 else query.dtype
    return (query.to(dtype) * net.tensor(scale, dtype)).to(query.dtype)


def _repeat_heads(x: Tensor, query: Tensor) -> Tensor:
    if x.shape[-3] == 1 or x.shape[-3] == query.shape[-3] != DYNAMIC:
        return x
    (*batch, shared, length, width), heads = sizes(x), size(query, -3)
    repeated = expand(unsqueeze(x, -3), [*batch, shared, heads // shared, length, width])
    return reshape(repeated, [*batch, heads, length, width])


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    net = mask.network
    if mask.dtype == torch.bool:
        return net.where(mask, net.tensor(0, dtype), -math.inf)
    if torch.finfo(mask.dtype).max > torch.finfo(dtype).max:
        # A finite mask stays finite: a row of those is averaged, where one of -inf gives zeros.
        finite = net.binary("MAX", mask, torch.finfo(dtype).min)
        mask = net.where(mask.equals(-math.inf), mask, finite)
    return mask.to(dtype)


def _causal_bias(query: Tensor, key: Tensor, diagonal: Operand = 0) -> Tensor:
    net = query.network
    rows, columns = unsqueeze(arange(net, size(query, -2)), 1), arange(net, size(key, -2))
    return _additive(columns < rows + (diagonal + 1), query.dtype)


def _shows_each_query_a_key(mask: Tensor) -> bool:
    """As far as is known now. TensorRT would test even a constant again in each layer and run."""
    if (content := mask.constant) is None or not content.dim():
        return False
    shown = content if content.dtype == torch.bool else content.isfinite()
    return bool(shown.any(-1).all())


def _is_for_every_query(bias: Tensor, query: Tensor) -> bool:
    """Whether several queries share one row of the mask. One alone reads the values in place."""
    return bias.rank > 1 and bias.shape[-2] == 1 and query.shape[-2] > 1
