"""The rules on magnitude and depth, carried from the example to the whole range of the sizes."""

import math
import operator
from collections.abc import Callable

import torch
from torch import fx

from compiler.lowering.passes.autocast.depth import depth_at
from compiler.lowering.passes.autocast.growth import Growths
from compiler.lowering.passes.autocast.kinds import MAGNIFYING, name_of, operands
from compiler.lowering.passes.autocast.limits import SIZES
from compiler.lowering.passes.autocast.precisions import PRECISIONS
from compiler.lowering.passes.autocast.sizes import Sizes
from compiler.program.ops import op_name
from compiler.program.program import Program, fake_of

FINE_STEP = 1 / 16
"""A large product may read positions in low precision while it holds them to within this."""


class RangeRules:
    def __init__(self, program: Program, peak: Callable[[fx.Node], float]) -> None:
        """``peak`` gives a node's largest magnitude on the example inputs."""
        self._settings, self._peak, self._sizes = program.settings, peak, Sizes(program)
        self._finely_held = FINE_STEP / torch.finfo(PRECISIONS[self._settings.precision]).eps
        is_on = math.isfinite(self._settings.max_output_threshold)
        self._growths = Growths(program, self._sizes, peak) if is_on else None
        self._magnified = _magnified(program, self._growths) if self._growths else {}

    def why_fp32(self, node: fx.Node) -> str:
        """Why the node needs fp32 at other sizes than the example's; empty if it does not."""
        if op_name(node.target) in SIZES:
            return ""
        return self._by_growth(node) or self._by_use(node) or self._by_depth(node)

    def _by_growth(self, node: fx.Node) -> str:
        if (growths := self._growths) is None:
            return ""
        items = (user for user in node.users if user.target is operator.getitem)
        growing = [n for n in (node, *items, *operands(node)) if growths.of(n).degrees]
        limit = self._settings.max_output_threshold
        for tensor in growing:
            degrees, is_exact = growths.of(tensor)
            what = "output" if tensor is node else tensor.name
            peak = (self._peak(tensor) or 1) * growths.factor(degrees)
            # Even below the threshold, low precision rounds a position to its neighbours.
            if is_exact and (peak > self._finely_held or not growths.is_costly(node)):
                labels = (self._sizes.labels.get(name, name) for name in sorted(degrees))
                return f"{what} scales with {', '.join(labels)}"
            if peak > limit:
                return (
                    f"{what} may reach {peak:.3g} at the largest sizes, "
                    f"over max_output_threshold {limit:g}"
                )
        return ""

    def _by_use(self, node: fx.Node) -> str:
        user = self._magnified.get(node)
        return f"{user.name} magnifies rounding errors at larger sizes" if user else ""

    def _by_depth(self, node: fx.Node) -> str:
        limit, largest = self._settings.max_depth_of_reduction, self._sizes.largest
        if math.isinf(limit) or (depth := depth_at(node, self._sizes.at(largest))) <= limit:
            return ""
        return f"reduces over up to {depth} elements, over max_depth_of_reduction {limit:g}"


def _magnified(program: Program, growths: Growths) -> dict[fx.Node, fx.Node]:
    """The nodes that make what positions are multiplied by, such as frequencies, with that user.

    What comes from a large product is left out: it has been rounded already.
    """
    found = {node: node for node in program.ops if _magnifies(node, growths)}
    rounded = _after_costly(program, growths) if found else set()
    pending = list(found)
    for user in pending:
        for source in operands(user):
            if source.op == "call_function" and source not in rounded and source not in found:
                found[source] = found[user]
                pending.append(source)
    return found


def _magnifies(node: fx.Node, growths: Growths) -> bool:
    if name_of(node).startswith("grid_sampler"):  # it multiplies the grid by the image's size
        return any(isinstance(size, torch.SymInt) for size in fake_of(node.args[0]).shape[2:])
    degrees, is_exact = growths.of(node)
    return name_of(node) in MAGNIFYING and is_exact and max(degrees.values()) > 0


def _after_costly(program: Program, growths: Growths) -> set[fx.Node]:
    found: set[fx.Node] = set()
    for node in program.ops:
        if not found.isdisjoint(operands(node)) or growths.is_costly(node):
            found.add(node)
    return found
