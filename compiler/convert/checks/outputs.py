"""A network's requirements as outputs of its engine: one bool for each distinct message."""

from functools import reduce
from operator import and_

from compiler.convert.families.asserts import is_all_true
from compiler.convert.network import Network
from compiler.convert.tensor import Tensor
from compiler.device.check_names import name_for


def check_outputs(network: Network) -> dict[str, Tensor]:
    """By its name, each rank-0 tensor that is true unless the run must fail."""
    groups: dict[str, list[Tensor]] = {}
    for holds, message, node_name in network.requirements:
        network.node_name = node_name
        groups.setdefault(name_for(message), []).append(is_all_true(network, holds))
    return {name: reduce(and_, verdicts) for name, verdicts in groups.items()}
