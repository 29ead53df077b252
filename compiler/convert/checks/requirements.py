"""Requirements for what eager PyTorch refuses and TensorRT lets pass: bad indices, and x // 0."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from compiler.convert import shaping
from compiler.convert.checks.bounds import Bounds, Prover, limits_of
from compiler.convert.checks.lookups import COUNT_FROM_END, WRITES, Lookup, lookups_of
from compiler.convert.network import Network
from compiler.convert.tensor import Size, Tensor
from compiler.program.ops import base_name
from compiler.program.program import fake_of, weight_of

Read = Callable[[fx.Node], Any]
DIVISIONS = ("div", "divide", "floor_divide", "remainder", "fmod")


def add_checks(network: Network, node: fx.Node, read: Read, prover: Prover) -> Read:
    """Require what cannot be proved of a node's arguments. Gives how its converter reads them."""
    name, safe = base_name(node.target), dict[fx.Node, Tensor]()
    if name in DIVISIONS:
        _check_divisor(network, node, read, prover)

    def read_safely(source: fx.Node) -> Any:
        return safe[source] if source in safe else read(source)

    for lookup in lookups_of(node):
        if _is_proved(lookup, name in COUNT_FROM_END, prover):
            continue
        length = _length(lookup, read)
        lowest = 0 - length if name in COUNT_FROM_END else 0
        indices = read_safely(lookup.indices)
        wide = indices.to(torch.int64)
        network.require((wide > lowest - 1) & (wide < length), _out_of_range(name))
        if name in WRITES:  # a gather reads zeros out of range, but a scatter would write there
            clamped = shaping.larger(shaping.smaller(wide, length - 1), lowest)
            safe[lookup.indices] = network.tensor(clamped, indices.dtype)
    return read_safely


def _out_of_range(name: str) -> str:
    rule = "" if name in COUNT_FROM_END else "negative or "
    return f"an index of {name.strip('_')} is {rule}out of range"


def _is_proved(lookup: Lookup, counts_from_end: bool, prover: Prover) -> bool:
    allowed = Bounds(-lookup.length if counts_from_end else 0, lookup.length - 1)
    return prover.bounds(lookup.indices).is_within(allowed)


def _length(lookup: Lookup, read: Read) -> Size:
    if isinstance(lookup.length, int):
        return lookup.length
    table: Tensor = read(lookup.table)
    if not isinstance(fake_of(lookup.table), torch.Tensor):
        return table
    if lookup.axis is None:
        return shaping.product(shaping.sizes(table))
    return shaping.size(table, lookup.axis)


def _check_divisor(network: Network, node: fx.Node, read: Read, prover: Prover) -> None:
    dtype = network.dtype
    divisor: Any = node.args[1]
    if dtype.is_floating_point or _is_never_zero(divisor, dtype, prover):
        return
    operand = read(divisor) if isinstance(divisor, fx.Node) else divisor
    values = network.tensor(operand, dtype).to(torch.int64)
    network.require(~values.equals(0), "an integer is divided by zero")


def _is_never_zero(divisor: Any, dtype: torch.dtype, prover: Prover) -> bool:
    if weight := weight_of(divisor):
        return bool(weight.tensor().to(dtype).all())
    bounds = prover.bounds(divisor)
    stays_itself = dtype == torch.int64 or bounds.is_within(limits_of(dtype))
    return stays_itself and (bounds.is_positive or bounds.is_negative)
