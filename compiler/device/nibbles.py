"""int4 as TensorRT stores it: two to a byte, with the first in the low half."""

import torch

INT4_RANGE = (-8, 7)


def packed(levels: torch.Tensor) -> torch.Tensor:
    """An even number of int8 levels within ``INT4_RANGE``, as flat bytes."""
    nibbles = levels.reshape(-1).to(torch.uint8) & 15
    return (nibbles[0::2] | nibbles[1::2] << 4).contiguous()


def unpacked(content: torch.Tensor) -> torch.Tensor:
    """The levels as flat int8."""
    signed = content.view(torch.int8)
    return torch.stack([signed << 4 >> 4, signed >> 4], -1).reshape(-1)
