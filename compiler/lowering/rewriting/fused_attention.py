"""The fused ops that ``nn.MultiheadAttention`` and ``nn.TransformerEncoderLayer`` call when no
gradient is needed, in ordinary ops."""

import torch
from torch import Tensor
from torch.nn import functional

KEY_PADDING = 1
"""The ``mask_type`` of a mask by batch and key. The others broadcast against the scores."""


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (num_head, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = (q * (embed_dim // num_head) ** -0.5) @ k.mT
    if mask is not None:  # the fused op takes a float mask for a bool one, and adds nothing
        hidden = mask.bool()[:, None, None, :] if mask_type == KEY_PADDING else mask.bool()
        scores = scores.masked_fill(hidden, -torch.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return result, query.new_zeros(0)
    return result, shares.mean(1) if average_attn_weights else shares


def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        options = mask, False, False, mask_type
        return multi_head_attention(x, x, x, embed_dim, num_heads, *weights, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, ffn_weight_1, ffn_bias_1)
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, ffn_weight_2, ffn_bias_2)

    x = src
    for step, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + step(functional.layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = functional.layer_norm(x + step(x), [embed_dim], weight, bias, eps)
    return x
