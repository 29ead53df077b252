"""What torch's symbolic shapes know about how large a size can be."""

from torch.types import IntLikeType

LONGEST_AXIS = 2**31


def is_at_most(size: IntLikeType, limit: int) -> bool:
    """Whether a size is within a limit for every input. Where torch cannot tell, it is not."""
    if isinstance(size, int):
        return size <= limit
    try:
        from torch.fx.experimental.symbolic_shapes import statically_known_true
    except ImportError:
        return False
    return statically_known_true(size <= limit)


def powers_below(size: IntLikeType, base: int) -> list[int]:
    """The powers of ``base``, from 1, that the size may exceed."""
    powers = (base**exponent for exponent in range(LONGEST_AXIS.bit_length()))
    return [power for power in powers if power < LONGEST_AXIS and not is_at_most(size, power)]
