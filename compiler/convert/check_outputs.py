"""A network's requirements as outputs of its engine: one bool for each distinct message.

The message is spelled in the output's name, so that a stored engine needs nothing beside it. It
names no node, because equal blocks share one engine.
"""

from functools import reduce
from operator import and_

from compiler.convert.families.asserts import is_all_true
from compiler.convert.network import Network
from compiler.convert.tensor import Tensor

PREFIX = "check_"
MAX_MESSAGE_BYTES = 200


def check_outputs(network: Network) -> dict[str, Tensor]:
    """By its name, each rank-0 tensor that is true unless the run must fail."""
    groups: dict[str, list[Tensor]] = {}
    for holds, message, node_name in network.requirements:
        network.node_name = node_name
        groups.setdefault(_name_for(message), []).append(is_all_true(network, holds))
    return {name: reduce(and_, verdicts) for name, verdicts in groups.items()}


def message_of(name: str) -> str | None:
    """The message of an engine's output, if that is a check."""
    if not name.startswith(PREFIX):
        return None
    return bytes.fromhex(name.removeprefix(PREFIX)).decode(errors="ignore")


def _name_for(message: str) -> str:
    """In hexadecimal, since TensorRT puts names into the code that it generates."""
    return PREFIX + message.encode(errors="replace")[:MAX_MESSAGE_BYTES].hex()
