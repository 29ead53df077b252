"""Epsilons that keep a value from zero, as in ``x / (norm + 1e-12)``.

Where low precision cannot hold the epsilon, a cast anywhere before the division brings the zero
back, and with it a NaN that only some inputs show.
"""

from contextlib import suppress

from torch import fx

from compiler.graph.snapshot import short_op
from compiler.program.ops import is_pointwise, may_alias, op_name
from compiler.program.program import Program, weight_of
from compiler.program.weights import WeightsMissing

FLOORS = ("add", "clamp", "clamp_min", "clip", "max", "maximum")
POWERS = ("sqrt", "rsqrt", "reciprocal", "pow")


def floored_nodes(program: Program, smallest: float) -> dict[fx.Node, float]:
    """The nodes that apply an epsilon below ``smallest`` or rely on one, with that epsilon."""
    found = {
        node: number
        for node in program.ops
        if short_op(op_name(node.target)) in FLOORS
        for number in map(_number, (*node.args, *node.kwargs.values()))
        if 0 < abs(number) < smallest
    }
    pending = list(found)
    for source in pending:
        for user in (user for user in source.users if user not in found):
            hands_on = may_alias(user.target) or short_op(op_name(user.target)) in POWERS
            if hands_on and user.args[0] is source:
                found[user] = found[source]
                pending.append(user)
            elif is_pointwise(user.target):
                found[user] = found[source]
    return found


def _number(argument: object) -> float:
    """The value of a float, or of a constant that holds just one; otherwise 0."""
    weight = weight_of(argument)
    if weight and weight.shape.numel() == 1 and weight.dtype.is_floating_point:
        with suppress(WeightsMissing):
            return float(weight.tensor())
    return argument if isinstance(argument, float) else 0.0
