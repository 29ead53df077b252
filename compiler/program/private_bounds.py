"""What torch's symbolic shapes know about how large a size can be."""

from torch.types import IntLikeType


def is_at_most(size: IntLikeType, limit: int) -> bool:
    """Whether a size is within a limit for every input. Where torch cannot tell, it is not."""
    if isinstance(size, int):
        return size <= limit
    try:
        from torch.fx.experimental.symbolic_shapes import statically_known_true
    except ImportError:
        return False
    return statically_known_true(size <= limit)
