"""Nodes that only check something, or whose value is that of their input."""

import torch
from torch import fx

from compiler.lowering.rewriting.building import same_shape
from compiler.program.fakes import size_of
from compiler.program.ops import DROPOUTS, arguments, base_name, draws_numbers
from compiler.program.program import fake_of

_ASSERTS = (
    "_assert_tensor_metadata _assert_scalar _assert_async sym_constrain_range "
    "sym_constrain_range_for_size _linalg_check_errors"
)
ASSERTS = frozenset(_ASSERTS.split())
CASTS = frozenset(["to", "_to_copy", "type_as"])
COPIES = frozenset(["clone", "contiguous", "lift_fresh_copy", "alias_copy", "detach_copy"])
ALIASES = frozenset(["alias", "detach", "lift_fresh", "positive"])
ONLY_FOR_COMPLEX = frozenset(["resolve_conj", "resolve_neg", "conj", "conj_physical", "real"])
_RESIZES = (
    "view reshape reshape_as view_as _unsafe_view flatten ravel squeeze expand expand_as "
    "broadcast_to slice narrow atleast_1d atleast_2d atleast_3d"
)
RESIZES = frozenset(_RESIZES.split())
"""Views that do nothing if they keep the shape."""
CANDIDATES = frozenset(
    [*COPIES, *ALIASES, *ONLY_FOR_COMPLEX, *RESIZES, *DROPOUTS, "permute", "transpose", "t"]
)


def is_assert(node: fx.Node) -> bool:
    return base_name(node.target) in ASSERTS


def is_idle_cast(node: fx.Node) -> bool:
    """The device does not count: all of a program runs on one."""
    if base_name(node.target) not in CASTS:
        return False
    is_dense = arguments(node).get("layout") in (None, torch.strided)
    return is_dense and fake_of(node).dtype == fake_of(node.args[0]).dtype


def is_identity(node: fx.Node) -> bool:
    """Whether the node's value is always that of its first argument."""
    name = base_name(node.target)
    if name not in CANDIDATES or not isinstance(fake_of(node), torch.Tensor):
        return False
    before, after = fake_of(node.all_input_nodes[0]), fake_of(node)
    if name == "squeeze" and _squeezes_dynamic_axis(node, before):
        return False  # at size 1 the axis does go
    if name in RESIZES:
        return before.dtype == after.dtype and same_shape(before.shape, after.shape)
    if name in ("permute", "transpose", "t"):
        order = axis_order(node)
        return order is not None and order == sorted(order)
    if name in ONLY_FOR_COMPLEX:
        return not before.is_complex()
    return not draws_numbers(node)


def _squeezes_dynamic_axis(node: fx.Node, before: torch.Tensor) -> bool:
    named = arguments(node).get("dim", range(before.dim()))
    axes = [named] if isinstance(named, int) else named
    return bool(before.dim()) and any(isinstance(size_of(before.shape[a]), str) for a in axes)


def axis_order(node: fx.Node) -> list[int] | None:
    """For a node that only reorders axes, the input's axis that each of its own is."""
    name = base_name(node.target)
    if name not in ("permute", "transpose", "swapaxes", "swapdims", "t", "mT", "numpy_T"):
        return None
    rank, (_, *given) = fake_of(node).dim(), arguments(node).values()
    order = list(range(rank))
    if rank < 2 or name in ("t", "numpy_T"):
        return order[::-1]
    if name == "permute":
        return [axis % rank for axis in given[0]]
    first, second = given or (-2, -1)
    order[first], order[second] = order[second], order[first]
    return order
