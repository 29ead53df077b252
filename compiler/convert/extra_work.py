"""How much more work than the op itself a conversion may do. Past that, PyTorch runs the op.

Each conversion estimates the time that it adds, which is held against what a split would add. The
times are in microseconds, and are fitted to ``benchmarks/break_even.py`` on an H200.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import fx

from compiler.convert.registry import Decline
from compiler.graph.capturable import ATEN_OPS
from compiler.graph.ranges import Range, Ranges, axis_range, resolve_ranges
from compiler.program.fakes import size_of
from compiler.program.ops import base_name
from compiler.program.private_bounds import LONGEST_AXIS
from compiler.program.program import Program

RECORDED_SPLIT = 20
"""Around an op that the model's CUDA graph can record."""
KERNEL_SPLIT = 170
"""Around an op that it cannot record, but that only launches a kernel or two."""
LIBRARY_SPLIT = 330
"""Around an FFT, a solver or a grouped product, which take longer to launch."""
SELECTION_SPLIT = 530
"""Around a selection by a mask, which waits for the GPU to count what it selects."""
DYNAMIC_SPLIT = 300
"""The least in a model with dynamic sizes, whose calls are often not replayed."""
MARGIN = 50
"""How much slower than a split the engine may be. One engine is simpler to ship."""
LARGEST_FACTOR = 16
"""How many times the bound for the optimum sizes it may add at the largest sizes."""
LARGEST_BYTES = 1 << 30
"""The bound on temporaries, at the largest sizes."""

BYTES_PER_MICROSECOND = 2e6
WEIGHT_BYTES_PER_MICROSECOND = 1e6
"""An H200 reads weights up to twice as fast, but an RTX card's memory is no faster than this."""
HALF_PRODUCTS_PER_MICROSECOND = 500e6
FP32_PRODUCTS_PER_MICROSECOND = 125e6

BULK_BYTES = 64 << 20
PRODUCTS_PER_BYTE = 64
"""These two only weigh one way of converting an op against another: see ``Estimate.bulk``."""
REMEDY = "Leave it in PyTorch, narrow a dynamic size with --shape-range, or raise --max-extra-work."


def time_for(moved: float = 0, weights: float = 0, products: float = 0, itemsize: int = 4) -> float:
    """Microseconds to move bytes, to read bytes of weights, and for a product's multiply-adds."""
    rate = HALF_PRODUCTS_PER_MICROSECOND if itemsize <= 2 else FP32_PRODUCTS_PER_MICROSECOND
    return moved / BYTES_PER_MICROSECOND + weights / WEIGHT_BYTES_PER_MICROSECOND + products / rate


def split_around(node: fx.Node) -> float:
    """The microseconds that it adds to leave an op of a few kernels to PyTorch."""
    return RECORDED_SPLIT if base_name(node.target) in ATEN_OPS else KERNEL_SPLIT


class Cost(NamedTuple):
    """What a conversion needs beyond what PyTorch's kernel does."""

    microseconds: float = 0
    moved: float = 0
    """Bytes that are read or written."""
    products: float = 0
    """Multiply-adds of matrix products."""
    held: float = 0
    """Bytes of temporaries, where those are more than the bytes that are moved."""

    @property
    def work(self) -> float:
        return self.moved + self.products / PRODUCTS_PER_BYTE

    @property
    def temporaries(self) -> float:
        return max(self.moved, self.held)


class Estimate(NamedTuple):
    """The costs at the optimum and at the largest sizes that the engine is built for."""

    typical: Cost
    largest: Cost

    @property
    def bulk(self) -> float:
        """A measure of its work and memory, to choose among conversions. Up to 1 is little."""
        largest = max(self.largest.work, self.largest.held)
        return max(self.typical.work / BULK_BYTES, largest / LARGEST_BYTES)


class Budget(NamedTuple):
    """The sizes that a network is for, and the multiple of the bounds that it may take."""

    ranges: Ranges | None = None
    scale: float = math.inf

    @staticmethod
    def of(program: Program) -> "Budget":
        symbols, settings = program.fakes.symbols, program.settings
        given = settings.shape_ranges, settings.size_names
        ranges = resolve_ranges(symbols, *given) if symbols else {}
        return Budget(ranges, settings.max_extra_work)

    def span(self, size: Any) -> Range:
        """The range of a fake value's size."""
        try:
            return axis_range(size_of(size), self.ranges or {})
        except KeyError:
            return Range(0, LONGEST_AXIS, LONGEST_AXIS)

    def estimate(self, cost: Callable[..., Cost], *sizes: Any) -> Estimate:
        """``cost`` is called with an int for each of the sizes, which may be symbolic."""
        spans = [self.span(size) for size in sizes]
        return Estimate(cost(*(s.opt for s in spans)), cost(*(s.max for s in spans)))

    def excess(self, estimate: Estimate, split: float) -> str:
        """Which bound the estimate is past, as a sentence. Empty if it is within them all."""
        if self.ranges:
            split = max(split, DYNAMIC_SPLIT)
        bound, (typical, largest) = (split + MARGIN) * self.scale, estimate
        basis = "From timings on an H200, that is estimated to add"
        if typical.microseconds > bound:
            return (
                f"{basis} {_time(typical.microseconds)}. A split for PyTorch's op adds about "
                f"{_time(split)}, and the bound is {_time(bound)}"
            )
        if largest.microseconds > bound * LARGEST_FACTOR:
            return (
                f"{basis} {_time(largest.microseconds)} at the largest sizes, where the bound is "
                f"{_time(bound * LARGEST_FACTOR)}"
            )
        if largest.temporaries > LARGEST_BYTES * self.scale:
            return (
                f"Its temporaries are estimated to take {_bytes(largest.temporaries)} at the "
                f"largest sizes, where the bound is {_bytes(LARGEST_BYTES * self.scale)}"
            )
        return ""

    def spend(self, estimate: Estimate, split: float, detour: str) -> None:
        """Decline if the estimate is past a bound. ``detour`` says what the extra work is."""
        if excess := self.excess(estimate, split):
            raise Decline(f"{detour}. {excess}", REMEDY)


def _time(microseconds: float) -> str:
    if microseconds >= 1000:
        return f"{microseconds / 1000:,.1f} ms"
    return f"{microseconds:.0f} µs" if microseconds >= 10 else f"{microseconds:.2g} µs"


def _bytes(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB" if amount >= 2**20 else f"{amount:,.0f} bytes"
