"""Complex arithmetic and Fourier transforms stay in fp32, as the model has them."""

from torch import fx

from compiler.partition.complex_reasons import PAIRING
from compiler.program.fourier_ops import TRANSFORMS
from compiler.program.ops import base_name, may_alias
from compiler.program.program import origin_of

FRAMING = ("pad", "constant_pad_nd", "reflection_pad1d", "cat", "index", "mul")
"""Besides views, the ops with which a signal is padded, cut into frames and windowed."""
LONGEST_FRAMING = 8


def why_complex_is_fp32(node: fx.Node) -> str:
    """Empty if the node has nothing to do with complex numbers."""
    if node.target in TRANSFORMS or _frames_a_signal(node, LONGEST_FRAMING):
        return "rounding a signal would bury the quiet parts of its Fourier transform in noise"
    if origin_of(node).made_by == PAIRING:
        return "it computes on the parts of complex64 numbers"
    return ""


def _frames_a_signal(node: fx.Node, steps: int) -> bool:
    if not steps or node.op != "call_function":
        return False
    is_framing = may_alias(node.target) or base_name(node.target) in FRAMING
    return is_framing and any(
        user.target in TRANSFORMS or _frames_a_signal(user, steps - 1) for user in node.users
    )
