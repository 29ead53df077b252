"""How much more work than the op itself a conversion may do. Past that, PyTorch runs the op.

Every figure here is an estimate from arithmetic. ``benchmarks/break_even.py`` times both ways.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from compiler.convert.registry import Decline
from compiler.graph.ranges import Range, Ranges, axis_range, resolve_ranges
from compiler.program.fakes import size_of
from compiler.program.private_bounds import LONGEST_AXIS
from compiler.program.program import Program

EXTRA_BYTES = 64 << 20
"""At the optimum sizes. At 500 GB/s this takes 0.13 ms: a guess at what splitting an engine and
launching the op's own kernels costs."""
LARGEST_BYTES = 1 << 30
"""At the largest sizes, for the extra work and also for the temporaries."""
PRODUCTS_PER_BYTE = 64
"""The multiply-adds that take as long as moving one byte, at 500 GB/s and 64 TFLOPS."""
LARGEST_INVERSE = 8
"""The most rows of a matrix that is inverted. Each takes a few kernels, of some 4 µs each."""
REMEDY = "Leave it in PyTorch, narrow a dynamic size with --shape-range, or raise --max-extra-work."


class Cost(NamedTuple):
    """What a conversion needs beyond what PyTorch's kernel does."""

    moved: float = 0
    """Bytes that are read or written."""
    products: float = 0
    """Multiply-adds of matrix products."""
    held: float = 0
    """Bytes of temporaries, where those are more than the bytes that are moved."""

    @property
    def work(self) -> float:
        return self.moved + self.products / PRODUCTS_PER_BYTE


class Estimate(NamedTuple):
    """A cost in bytes, at the optimum and at the largest sizes that the engine is built for."""

    typical: float
    largest: float

    @property
    def share(self) -> float:
        """How much of the bounds it takes. Up to 1, it is within them."""
        return max(self.typical / EXTRA_BYTES, self.largest / LARGEST_BYTES)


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
        typical, largest = cost(*(s.opt for s in spans)), cost(*(s.max for s in spans))
        return Estimate(typical.work, max(largest.work, largest.held))

    def allows(self, estimate: Estimate) -> bool:
        return estimate.share <= self.scale

    def spend(self, estimate: Estimate, detour: str) -> None:
        """Decline unless the estimate is allowed. ``detour`` says what the extra work is."""
        if self.allows(estimate):
            return
        amount, bound, when = estimate.typical, EXTRA_BYTES * self.scale, ""
        if amount <= bound:
            amount, bound = estimate.largest, LARGEST_BYTES * self.scale
            when = " at the largest sizes"
        raise Decline(
            f"{detour}. That is estimated to cost as much as moving {_spelled(amount)}"
            f"{when}, and past {_spelled(bound)} PyTorch is likely to be the better choice",
            REMEDY,
        )


def _spelled(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB" if amount >= 2**20 else f"{amount:,.0f} bytes"
