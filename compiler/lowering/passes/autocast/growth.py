"""How each node's values grow with the dynamic sizes, worked out from the ops alone.

Running the model at its largest sizes would take far longer than lowering it. So each value gets a
degree in each size: positions and sums have 1, their squares 2, and a sum over its count 0 again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.lowering.passes.autocast import kinds as kinds
from compiler.lowering.passes.autocast.depth import depth_at
from compiler.lowering.passes.autocast.precisions import tensors_in
from compiler.lowering.passes.autocast.sizes import Degrees, Sizes
from compiler.program.ops import arguments
from compiler.program.program import Program

POSITION_TYPES = (torch.int64, torch.int32, torch.int16)
SHALLOW = 8
"""A product of at most this depth, such as positions times frequencies, costs little in fp32."""
SMALL = 16
"""A table with no larger value holds no positions."""


class Growth(NamedTuple):
    degrees: Degrees
    is_exact: bool = True
    """No large product has rounded it, so it may be a position, of which every digit counts."""


STEADY = Growth({}, is_exact=False)


class Growths:
    def __init__(self, program: Program, sizes: Sizes, peak: Callable[[fx.Node], float]) -> None:
        self._sizes, self._peak = sizes, peak
        self._ratios: dict[str, float] = {}
        """For growth that is no power of a size, by the name of the node where it starts."""
        self._known = {node: self._of_input(node) for node in program.placeholders}
        for node in program.ops:
            growth = self._of_op(node)
            degrees = {name: degree for name, degree in growth.degrees.items() if degree}
            self._known[node] = Growth(degrees, growth.is_exact) if degrees else STEADY

    def of(self, node: fx.Node) -> Growth:
        return self._known.get(node, STEADY)

    def factor(self, degrees: Degrees) -> float:
        """How many times larger than it was measured such a value can be."""
        ratios = {name: self._ratios.get(name) or self._sizes.ratio(name) for name in degrees}
        return math.prod(_power(ratios[name], max(degrees[name], 0)) for name in degrees)

    def is_costly(self, node: fx.Node) -> bool:
        """Whether it is one of the large products that low precision is asked for."""
        name = kinds.name_of(node)
        if name in kinds.MATRIX_PRODUCTS or name in kinds.CONVOLUTIONS:
            return depth_at(node, self._sizes.at(self._sizes.largest)) > SHALLOW
        return name == kinds.ATTENTION

    def _of_input(self, node: fx.Node) -> Growth:
        """Integers may be positions or counts, whatever the example has. A mask's are not."""
        fake = node.meta.get("val")
        if isinstance(fake, torch.SymInt):
            return self._of_scalar(fake)
        if not isinstance(fake, torch.Tensor) or fake.dtype not in POSITION_TYPES:
            return STEADY
        count = math.prod(map(self._sizes.at({}), fake.shape))
        is_mask = self._peak(node) == 1 and (count > 2 or "mask" in node.name)
        return STEADY if is_mask else Growth({self._sizes.longest or node.name: 1})

    def _of_scalar(self, scalar: Any) -> Growth:
        """An integer that levels off, as ``n % 1000`` does, still passes the example's value."""
        names = self._sizes.symbols([scalar])
        levelled: Degrees = dict.fromkeys(names if isinstance(scalar, torch.SymInt) else (), 1)
        return Growth(levelled | self._sizes.degrees(lambda value: value(scalar), names))

    def _of_op(self, node: fx.Node) -> Growth:
        fake, name = node.meta.get("val"), kinds.name_of(node)
        if isinstance(fake, torch.SymInt | torch.SymFloat) and name != "item":
            return self._of_scalar(fake)
        if name in kinds.BOUNDED or getattr(fake, "dtype", None) == torch.bool:
            return STEADY
        if name in kinds.INDICES or kinds.is_item_of_indices(node):
            return self._per_element(node.all_input_nodes[0] if name == "getitem" else node)
        if name in kinds.SHARES:
            return Growth(_scaled(self._depth(node), -1), is_exact=False)
        if name == kinds.ATTENTION:  # a weighted mean of its values
            return self.of(arguments(node)["value"])._replace(is_exact=False)
        given = [self.of(operand) for operand in kinds.operands(node)]
        if name in kinds.MATRIX_PRODUCTS or name in kinds.CONVOLUTIONS:
            return self._of_product(node, given)
        return self._reduced(node, self._combined(node, given))

    def _combined(self, node: fx.Node, given: list[Growth]) -> Growth:
        """The growth of one element, before any are added up."""
        name = kinds.name_of(node)
        if name in kinds.LOOKUPS and self._reaches_further(node):
            table = self._peak(node.all_input_nodes[0])
            return self._starting_at(node, table / (self._peak(node) or 1))
        if not any(growth.degrees for growth in given):
            return STEADY
        if name in kinds.MULTIPLICATIONS:
            return _product(given)
        if name in kinds.DIVISIONS and isinstance(divisor := node.args[1], fx.Node):
            inverse = _raised(self.of(divisor), -1)
            return _product([*given[:-1], inverse])
        if name in kinds.POWERS:
            return _raised(given[0], kinds.POWERS[name])
        if name == "pow" and isinstance(exponent := node.args[1], int | float):
            return _raised(given[0], exponent)
        if name in kinds.EXPONENTIALS or name == "pow":
            return self._exponential(node, _largest(given).degrees)
        adds_a_number = name in kinds.ADDITIONS and len(given) == 1
        return _largest([*given, STEADY] if adds_a_number else given)

    def _reduced(self, node: fx.Node, term: Growth) -> Growth:
        name = kinds.name_of(node)
        if name in kinds.SUMS:
            return _product([term, Growth(self._depth(node))])
        if name in kinds.NORMS:
            order = arguments(node).get("ord", arguments(node).get("p"))
            return _product([term, _raised(Growth(self._depth(node)), 1 if order == 1 else 0.5)])
        if name in kinds.REPEATED_PRODUCTS and (depth := self._depth(node)):
            return _product([term, self._exponential(node, depth)])
        return _product([term, self._per_element(node)]) if kinds.accumulates(node) else term

    def _of_product(self, node: fx.Node, given: list[Growth]) -> Growth:
        named = arguments(node)
        bias = named.get("bias") or (node.args[0] if "beta" in named else None)
        if isinstance(bias, fx.Node):
            given.remove(self.of(bias))
        total = _product([*given, Growth(self._depth(node), is_exact=False)])
        total = _largest([total, self.of(bias)]) if isinstance(bias, fx.Node) else total
        return total._replace(is_exact=total.is_exact and not self.is_costly(node))

    def _reaches_further(self, lookup: fx.Node) -> bool:
        """Whether a lookup that moves with the sizes has left a table's large values unread."""
        table, *choices = lookup.all_input_nodes
        if self.of(table).degrees or not any(self.of(choice).degrees for choice in choices):
            return False
        return self._peak(table) > max(SMALL, 2 * self._peak(lookup))

    def _exponential(self, node: fx.Node, exponent: Degrees) -> Growth:
        base = max(self._peak(node), 1)
        return self._starting_at(node, _power(base, self.factor(exponent) - 1))

    def _starting_at(self, node: fx.Node, ratio: float) -> Growth:
        self._ratios[node.name] = ratio
        return Growth({node.name: 1})

    def _depth(self, node: fx.Node) -> Degrees:
        names = self._symbols_read(node)
        return self._sizes.degrees(lambda value: depth_at(node, value), names)

    def _per_element(self, node: fx.Node) -> Growth:
        return Growth(dict.fromkeys(self._symbols_read(node), 1))

    def _symbols_read(self, node: fx.Node) -> list[str]:
        tensors = tensors_in([source.meta.get("val") for source in node.all_input_nodes])
        return self._sizes.symbols(size for tensor in tensors for size in tensor.shape)


def _product(factors: Sequence[Growth]) -> Growth:
    names = {name for factor in factors for name in factor.degrees}
    degrees = {name: sum(factor.degrees.get(name, 0) for factor in factors) for name in names}
    return Growth(degrees, _is_exact(factors))


def _largest(terms: Sequence[Growth]) -> Growth:
    names = {name for term in terms for name in term.degrees}
    degrees = {name: max(term.degrees.get(name, 0) for term in terms) for name in names}
    return Growth(degrees, _is_exact(terms))


def _is_exact(parts: Sequence[Growth]) -> bool:
    return any(part.is_exact and part.degrees for part in parts)


def _raised(growth: Growth, exponent: float) -> Growth:
    return growth._replace(degrees=_scaled(growth.degrees, exponent))


def _scaled(degrees: Degrees, factor: float) -> Degrees:
    return {name: degree * factor for name, degree in degrees.items()}


def _power(base: float, exponent: float) -> float:
    try:
        return float(base) ** exponent
    except OverflowError:
        return math.inf
