"""Which of the levels that a compiled model quantized to are fair, though eager has others.

A value near the middle between two levels tips either way with the last digit, and the step is far
beyond any tolerance. A level is fair if eager's own quantizer, with eager's own scale, gives it for
some value within tolerance of eager's. So a wrong scale is never excused.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.graph.snapshot import Node, Ref, Snapshot
from compiler.partition.quantized import DEQUANTIZE, QUANTIZE
from compiler.program.choices import CASTS, base_op
from compiler.program.compare import Tolerance, allowed_errors
from compiler.program.interpret import CPU, Interpreter, Values
from compiler.program.ops import op_name
from compiler.program.program import origin_of
from compiler.program.quantized_ops import FP8

QUANTIZERS = re.compile(r"quantize(_|$)|fake_quant")
OWN_SHARE = 0.25
"""The share of the relative tolerance that a quantizer's own arithmetic may use."""
Quantizer = Callable[[torch.Tensor], torch.Tensor]


class Rounded(NamedTuple):
    """A quantizer in another run."""

    result: torch.Tensor
    operand: torch.Tensor | None = None
    """If it is given, the result must also be right for it."""


def rounding_nodes(lowered: Snapshot) -> Iterator[tuple[Node, Node | None]]:
    """The nodes that hold what an exported op rounded, with its operand if the scale is fixed."""
    for node in (node for node in lowered.ops if node.op == QUANTIZE):
        x, scale, zero_point = (_read(lowered, argument) for argument in node.args[:3])
        is_fixed = all(part is None or part.kind == "weight" for part in (scale, zero_point))
        users = (lowered[name] for name in lowered.users[node.name])
        for holder in (node, *(user for user in users if user.op == DEQUANTIZE)):
            if holder.name in node.origin.nodes:
                yield holder, x if is_fixed else None
        while zero_point and zero_point.kind == "op":
            yield zero_point, None
            is_ours = zero_point.origin.nodes == node.origin.nodes  # a cast or a reshape
            zero_point = _read(lowered, zero_point.args[0]) if is_ours else None


def _read(graph: Snapshot, argument: Any) -> Node | None:
    return graph[argument.name] if isinstance(argument, Ref) else None


def rounds_to_levels(node: fx.Node) -> bool:
    """Whether it gives levels, or the values of levels, for its first argument."""
    op, fake = base_op(op_name(node.target)), node.meta.get("val")
    if not isinstance(fake, torch.Tensor):
        return False
    return fake.dtype == FP8 if op in CASTS else bool(QUANTIZERS.match(op))


def chooses_zero_points(node: fx.Node) -> bool:
    """Its results are scales and zero points, and the zero points are rounded too."""
    return "choose_qparams" in op_name(node.target)


def follow_levels(
    quantize: Quantizer,
    x: torch.Tensor,
    own: torch.Tensor,
    other: Rounded,
    tolerance: Tolerance,
) -> bool:
    """Write each fair level of the other run into ``own``. Returns whether any differed.

    Each element is judged on its own, since a deep model has thousands of them that tip.
    """
    if other.result.shape != own.shape:
        return False
    chosen = other.result
    if chosen.is_floating_point() and chosen.dtype != FP8 and chosen.shape == x.shape:
        chosen = quantize(chosen.to(x.dtype))  # values, which must be those of our own levels
    tips = own.double() != chosen.double()
    if tips.any():
        slack = allowed_errors(x.cpu(), tolerance).to(x.device)
        tips &= _is_reached(quantize, x, slack, chosen, x.dtype)
    if tips.any() and other.operand is not None and other.operand.shape == x.shape:
        slack = other.operand.double().abs() * tolerance.rtol * OWN_SHARE
        tips &= _is_reached(quantize, other.operand, slack, chosen, x.dtype)
    own.copy_(torch.where(tips, chosen.double(), own.double()))
    return bool(tips.any())


def _is_reached(
    quantize: Quantizer,
    x: torch.Tensor,
    slack: torch.Tensor,
    chosen: torch.Tensor,
    dtype: torch.dtype,
) -> torch.Tensor:
    """Rounding is monotonic, so the two ends tell. An unsigned quantizer refuses negatives."""
    floor = None if (x < 0).any() else 0
    ends = (x.double() - slack).clamp(floor, torch.inf), x.double() + slack
    first, second = (quantize(end.to(dtype)).double() for end in ends)
    return (first.minimum(second) <= chosen.double()) & (chosen.double() <= first.maximum(second))


class SteadyLevels(Interpreter):
    """Runs one lowering after another, and quantizes each as the one before where that is fair."""

    def __init__(self, tolerance: Tolerance, device: torch.device = CPU) -> None:
        super().__init__(device)
        self._tolerance = tolerance
        self._earlier: dict[tuple[str, ...], torch.Tensor] = {}

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        result = super().evaluate(node, values)
        if not rounds_to_levels(node):
            return result
        source, key = node.all_input_nodes[0], origin_of(node).nodes[:1]
        if key in self._earlier and source in values:

            def quantize(x: torch.Tensor) -> torch.Tensor:
                return Interpreter.evaluate(self, node, values | {source: x})

            earlier = Rounded(self._earlier[key])
            follow_levels(quantize, values[source], result, earlier, self._tolerance)
        self._earlier[key] = result.clone()
        return result
