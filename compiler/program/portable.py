"""Running an op on either device, though their kernels differ in what they take."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, ops

from compiler.program.ops import Op, mutates


def run_op(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], device: torch.device) -> Any:
    """Where one device has no kernel, as a GPU for a product of integers, the other's is used."""
    function = PORTABLE.get(op, op)
    try:
        return function(*args, **kwargs)
    except NotImplementedError:
        if torch.cuda.is_available() and not mutates(op):
            other = torch.device("cuda" if device.type == "cpu" else "cpu")
            with suppress(NotImplementedError):
                args, kwargs = _moved((args, dict(kwargs)), other)
                return _moved(function(*args, **kwargs), device)
        raise


def _moved(values: Any, device: torch.device) -> Any:
    def move(value: Any) -> Any:
        if isinstance(value, torch.device):
            return device
        return value.to(device) if isinstance(value, Tensor) else value

    return fx.node.map_aggregate(values, move)


def _histc(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The CPU's kernel takes no integers, and the GPU's no halves."""
    if x.is_cpu and not x.is_floating_point():
        return torch.histc(x.double(), *args, **kwargs).to(x.dtype)
    if not x.is_cpu and x.dtype in (torch.float16, torch.bfloat16):
        return torch.histc(x.float(), *args, **kwargs).to(x.dtype)
    return torch.histc(x, *args, **kwargs)


def _int_mm(first: Tensor, second: Tensor) -> Tensor:
    """The GPU's kernel takes only some sizes. In float64, sums of bytes' products are exact."""
    rows, depth, columns = *first.shape, second.shape[1]
    if first.is_cpu or (rows > 16 and depth % 8 == columns % 8 == 0):
        return ops.aten._int_mm.default(first, second)
    return (first.double() @ second.double()).to(torch.int32)


def _with_second_on_cpu(op: Op, x: Tensor, sizes: Tensor, *args: Any, **kwargs: Any) -> Any:
    return op(x, sizes.cpu(), *args, **kwargs)


READ_BY_THE_HOST = (
    ops.aten.tensor_split.tensor_indices_or_sections,
    ops.aten._pack_padded_sequence.default,
    ops.aten._pad_packed_sequence.default,
)
"""Their second operand holds sizes, and must be on the CPU wherever the first is."""

PORTABLE: dict[Any, Callable[..., Any]] = {
    ops.aten.histc.default: _histc,
    ops.aten._int_mm.default: _int_mm,
    **{op: partial(_with_second_on_cpu, op) for op in READ_BY_THE_HOST},
}
