"""The floating-point types, and which of them a node deals in."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from compiler.program.fakes import dtype_name
from compiler.program.program import fake_of

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = {torch.float64: "fp64", **{dtype: name for name, dtype in PRECISIONS.items()}}


def short_name(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype) or dtype_name(dtype)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def float_dtypes(node: fx.Node, with_inputs: bool = True) -> list[torch.dtype]:
    """The real and complex floating-point types of the results, then of the inputs, each once."""
    nodes = [node, *node.all_input_nodes] if with_inputs else [node]
    dtypes = {tensor.dtype: None for tensor in tensors_in([fake_of(n) for n in nodes])}
    return [dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex]
