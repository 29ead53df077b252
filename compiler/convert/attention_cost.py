"""When attention for one query is so slow in an engine that a split around it pays.

TensorRT's kernel for one query gives each head one thread block, which walks all the keys and
reads them for itself. PyTorch's shares the keys out among blocks, and reads them once for a group
of heads. The figures are from an H200, in fp16, with heads of 64. ``benchmarks/break_even.py``
times both ways.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from compiler.convert.extra_work import Budget
from compiler.convert.families.attention import attention
from compiler.convert.registry import converter_for
from compiler.program.cache_update import RANK, UPDATE_CACHE
from compiler.program.private_cuda import ATTENTION
from compiler.program.program import fake_of

ENGINE_MICROSECONDS_PER_KEY = 0.024
BYTES_PER_MICROSECOND = 3.7e6
"""How fast either kernel reads keys and values, once there are enough heads to fill the GPU."""
TORCH_MICROSECONDS = 6.0
"""What PyTorch's kernels take besides reading."""
SPLIT_MICROSECONDS = 7.0
"""What each split adds to a stack of layers within a CUDA graph: timed at up to 8, mostly less."""
SHORT_CACHE = 500
"""Up to this many keys, attention stays in the engine whatever the batch."""
WIDEST_HEAD, HEAD_MULTIPLE = 128, 8
"""PyTorch may have no fused kernel for other heads."""


def why_slower_in_engine(given: Mapping[str, Any], budget: Budget) -> str:
    """For attention with these arguments. Empty unless it should be left to PyTorch."""
    # Sizes that change, or that pass between engines, keep a call from being one CUDA graph.
    if budget.ranges or converter_for(ATTENTION) is not attention or not _is_decoding(given):
        return ""
    query, key = fake_of(given["query"]), fake_of(given["key"])
    heads, (_, groups, keys, _) = query.shape[1], key.shape
    reading = 2 * key.numel() * key.element_size() / BYTES_PER_MICROSECOND
    in_engine = max(keys * ENGINE_MICROSECONDS_PER_KEY, reading * heads / groups)
    in_torch = TORCH_MICROSECONDS + reading
    share = min(in_engine / (in_torch + SPLIT_MICROSECONDS), keys / SHORT_CACHE)
    if share <= budget.scale:
        return ""
    return (
        f"Attention for one query over {keys:,} keys is estimated to take {in_engine:.0f} µs in "
        f"TensorRT, and {in_torch:.0f} µs in PyTorch."
    )


def _is_decoding(given: Mapping[str, Any]) -> bool:
    """Whether one query attends over stored keys, in a form that PyTorch's fused kernels take."""
    if given["dropout_p"] or given["is_causal"]:
        return False
    if not (_is_stored(given["key"]) and _is_stored(given["value"])):
        return False
    query, key, value = (fake_of(given[name]) for name in ("query", "key", "value"))
    if query.dtype not in (torch.float16, torch.bfloat16):
        return False
    if not all(map(_has_fixed_heads, (query, key, value))) or key.shape != value.shape:
        return False
    batch, heads, queries, width = query.shape
    is_broadcast = batch != key.shape[0] or (heads != key.shape[1] and not given["enable_gqa"])
    return queries == 1 and width <= WIDEST_HEAD and width % HEAD_MULTIPLE == 0 and not is_broadcast


def _is_stored(node: fx.Node) -> bool:
    """An engine would have to write out anything else, such as a cast or a repeat of a cache."""
    return node.op != "call_function" or node.target is UPDATE_CACHE


def _has_fixed_heads(x: torch.Tensor) -> bool:
    return x.dim() == RANK and all(isinstance(size, int) and size > 0 for size in x.shape)
