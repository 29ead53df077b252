"""What the workarounds track about each tensor. A field can go once TensorRT mends its fault."""

from dataclasses import dataclass
from enum import IntEnum


class Padding(IntEnum):
    """What a tensor can hold where TensorRT has padded its sources with zeros."""

    ZERO = 0
    FINITE = 1
    ANY = 2


@dataclass(slots=True)
class Hazards:
    """How TensorRT could go wrong in fusing a tensor with the layers that read it."""

    is_confusable: bool = False
    """Whether it stems from a view that ``view_guard`` must isolate before a broadcast."""
    former_shapes: frozenset[tuple[int, ...]] = frozenset()
    """For ``view_guard``: the shapes with an axis of size 1 that its sources were reshaped from."""
    copies: int = 1
    """For ``unrolling``: about how often a kernel repeats its earliest fused layer to read it."""
    holds_shares: bool = False
    """For ``attention_sums``: whether it is the result of a softmax in fp32."""
    padding: Padding = Padding.ZERO
    """For ``padding_guard``: what it would hold where its sources are padded."""
