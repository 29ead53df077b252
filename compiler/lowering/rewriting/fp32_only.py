"""Nodes that run in low precision on the CPU, and that autocast must still leave in fp32."""

import torch
from torch import fx

from compiler.lowering.rewriting.complex_precision import why_complex_is_fp32
from compiler.program.ops import base_name, may_alias
from compiler.program.program import fake_of

NO_GPU_KERNEL = ("angle", "histc", "igamma", "igammac", "special_gammainc", "special_gammaincc")
"""By PyTorch's OpInfo database, these take fp16 and bf16 on the CPU only."""


def why_only_fp32(node: fx.Node) -> str:
    """Empty if there is no such reason."""
    if base_name(node.target) in NO_GPU_KERNEL:
        return "PyTorch, which it may fall back to, has no GPU kernel for it in low precision"
    if _is_counted(node):
        return "histc counts its values, and rounding could move one to another bin"
    if any(map(_holds_counts, node.all_input_nodes)):
        return "it reads the counts of histc, which low precision would round"
    return why_complex_is_fp32(node)


def _passes_on(node: fx.Node) -> bool:
    if node.op != "call_function" or not node.all_input_nodes:
        return False
    return may_alias(node.target) or base_name(node.target) in ("_to_copy", "cumsum")


def _is_counted(node: fx.Node) -> bool:
    return _passes_on(node) and any(
        base_name(user.target) == "histc" or _is_counted(user) for user in node.users
    )


def _holds_counts(node: fx.Node) -> bool:
    while _passes_on(node) and getattr(fake_of(node), "dtype", None) == torch.float32:
        node = node.all_input_nodes[0]
    return node.op == "call_function" and base_name(node.target) == "histc"
