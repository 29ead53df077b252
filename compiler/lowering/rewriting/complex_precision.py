"""Complex arithmetic and Fourier transforms stay in fp32, as do the steps around a spectrum."""

from collections.abc import Callable, Iterable

from torch import fx

from compiler.graph.snapshot import short_op
from compiler.partition.complex_reasons import PAIRING
from compiler.program.fourier_ops import TRANSFORMS
from compiler.program.ops import is_pointwise, may_alias, op_name
from compiler.program.program import origin_of

FRAMING = ("pad", "constant_pad_nd", "reflection_pad1d", "cat", "index", "mul")
"""Besides views, the ops with which a signal is padded, cut into frames and windowed."""
FILTERING = ("matmul", "mm", "bmm", "linear", "einsum", "sum", "mean", "stack", "cat", "square")
"""Besides views and pointwise ops, those with which a spectrum becomes the energy of bands."""
COMPRESSING = ("log", "log2", "log10", "sqrt", "rsqrt")
FARTHEST = 12
"""How many steps from a transform a node may be, to count as a part of it."""

Test = Callable[[fx.Node], bool]


def why_complex_is_fp32(node: fx.Node) -> str:
    """Empty if the node has nothing to do with complex numbers."""
    if any(node.graph.find_nodes(op="call_function", target=op, sort=False) for op in TRANSFORMS):
        if _reaches(node, _is_transform, _frames, _users):
            return "rounding a signal would bury the quiet parts of its Fourier transform in noise"
        if _is_energy(node):
            return "the energy of a quiet signal would round to 0 before its logarithm or root"
    if origin_of(node).made_by == PAIRING:
        return "it computes on the parts of complex64 numbers"
    return ""


def _is_energy(node: fx.Node) -> bool:
    is_spectrum = _reaches(node, _is_transform, _filters, lambda x: x.all_input_nodes)
    return is_spectrum and _reaches(node, _compresses, _filters, _users)


def _reaches(
    start: fx.Node, is_goal: Test, passes: Test, onward: Callable[[fx.Node], Iterable[fx.Node]]
) -> bool:
    """Whether ``start`` is a goal, or leads to one through nodes that ``passes`` accepts."""
    front = {start}
    for _ in range(FARTHEST):
        ops = [node for node in front if node.op == "call_function"]
        if any(map(is_goal, ops)):
            return True
        front = {other for node in ops if passes(node) for other in onward(node)}
    return False


def _users(node: fx.Node) -> Iterable[fx.Node]:
    return node.users


def _name(node: fx.Node) -> str:
    return short_op(op_name(node.target))


def _is_transform(node: fx.Node) -> bool:
    return node.target in TRANSFORMS


def _frames(node: fx.Node) -> bool:
    return may_alias(node.target) or _name(node) in FRAMING


def _filters(node: fx.Node) -> bool:
    return may_alias(node.target) or is_pointwise(node.target) or _name(node) in FILTERING


def _compresses(node: fx.Node) -> bool:
    exponent = node.args[1] if _name(node) == "pow" else None
    return _name(node) in COMPRESSING or (isinstance(exponent, float) and exponent < 1)
