"""Changes of dtype."""

from typing import Any

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor

aten = ops.aten


@converter(aten.to, aten._to_copy, aten.type_as, "prims.convert_element_type")
def to(net: Network, x: Tensor, *target: Any, **options: Any) -> Tensor:
    """However the overload names the dtype, it is the result's."""
    if x.dtype.is_floating_point and net.dtype == torch.int8:
        x = x.to(torch.int32)  # so that it truncates and then wraps, as in torch
    return x.to(net.dtype)
