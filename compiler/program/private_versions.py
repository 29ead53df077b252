"""The count of writes that torch keeps for a tensor."""

import torch


def version_of(tensor: torch.Tensor) -> int:
    """It misses writes through ``.data`` or a bare pointer. An inference tensor has none."""
    return 0 if tensor.is_inference() else tensor._version
