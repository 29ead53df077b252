"""What torch does on a GPU in no public way, or in none that leaves its own state alone."""

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
CYCLES_PER_MILLISECOND = 3_000_000
"""No GPU's clock is faster."""


def hold_gpu(milliseconds: float) -> None:
    """What is enqueued on the current stream after this starts no sooner than that."""
    torch.cuda._sleep(int(milliseconds * CYCLES_PER_MILLISECOND))


def current_stream_handle(gpu: int) -> int:
    """``torch.cuda.current_stream(gpu).cuda_stream``, which takes several microseconds more."""
    return torch._C._cuda_getCurrentRawStream(gpu)


def attend_by_cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention by cuDNN's kernel, where that takes the operands.

    Torch prefers it only on some GPUs. On the rest, grouped heads with a mask get a kernel that
    repeats the keys and values.
    """
    given = query, key, value, attn_mask, dropout_p, is_causal
    is_plain = not (dropout_p or is_causal) and (
        attn_mask is None or attn_mask.dtype == query.dtype
    )
    if is_plain and can_use_cudnn_attention(SDPAParams(*given, enable_gqa)):
        kernel = torch.ops.aten._scaled_dot_product_cudnn_attention
        return kernel(query, key, value, attn_mask, False, scale=scale)[0]
    return ATTENTION(*given, scale=scale, enable_gqa=enable_gqa)
