"""Finds the kernels that may read a tensor before the kernel ahead of them has written it.

From compute capability 9.0 on, any kernel lets the next one start while it still runs. If that is a
product, it waits before it loads its two factors, but not before it loads what it then adds to
their product, or scales it by.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from compiler.device.kernels import Kernel, Listing, listings_in

MAIN_STREAM = "0"
GENERATED = ("function", "runtime_function")


def kernels_with_early_reads(plan: memoryview) -> Iterator[Kernel]:
    listings = list(listings_in(plan))
    for index, listing in enumerate(listings):
        if listing.is_a_fusion:
            yield from listing.kernels
        else:
            fusions = list(takewhile(lambda other: other.is_a_fusion, listings[index + 1 :]))
            yield from map(_Streams(listing, fusions).enqueue, listing.kernels)


class _Streams:
    """Follows which tensors may still be unwritten when the next kernel on a stream starts."""

    def __init__(self, listing: Listing, fusions: Sequence[Listing]) -> None:
        self._bases = listing.bases
        self._fusions = {str(index): fusion for index, fusion in enumerate(fusions)}
        # The caller's own last kernel may be a product that writes an input.
        given = frozenset(listing.inputs)
        self._pending = defaultdict[str, frozenset[str]](lambda: given)
        self._signalled: dict[str, frozenset[str]] = {}
        self._all = given.union(*map(self._written, listing.kernels))

    def enqueue(self, kernel: Kernel) -> Kernel:
        """The kernel, with ``reads_early`` filled in."""
        stream = kernel.fields.get("stream", MAIN_STREAM)
        pending = self._pending[stream]
        if kernel.kind == "label":  # a jump may lead here from any kernel
            self._pending[stream] = self._all
        elif kernel.kind == "signal":
            self._signalled[kernel.fields["event"]] = pending
        elif kernel.kind == "wait":  # in a CUDA graph, that is as loose as following on one stream
            self._pending[stream] |= self._signalled.get(kernel.fields["event"], frozenset())
        elif "scratchspace" in kernel.fields:
            self._pending[stream] = self._written(kernel)
            read = map(self._base, self._late_operands(kernel))
            return kernel._replace(reads_early=not pending.isdisjoint(read))
        elif kernel.kind in GENERATED:  # it waits before it does anything
            self._pending[stream] = self._written(kernel)
        else:  # it may run on the host
            self._pending[stream] |= self._written(kernel)
        return kernel

    def _written(self, kernel: Kernel) -> frozenset[str]:
        return frozenset(() if kernel.kind == "memset" else map(self._base, kernel.outputs))

    def _late_operands(self, kernel: Kernel) -> list[str]:
        """What a kernel reads other than to multiply it."""
        if kernel.kind != "runtime_fusion":
            return kernel.inputs[2:] if _is_a_product(kernel) else []
        if (fusion := self._fusions.get(kernel.fields.get("binary", ""))) is None:
            return []  # it has no code, which is the fault of a dropped bias
        factors, late = set[str](), set[str]()
        for step in reversed(fusion.kernels):
            if _is_a_product(step):
                factors.update(step.inputs[:2])
                late.update(step.inputs[2:])
            else:
                (late if factors.isdisjoint(step.outputs) else factors).update(step.inputs)
        return [outer for outer, inner in zip(kernel.inputs, fusion.inputs) if inner in late]

    def _base(self, name: str) -> str:
        return self._base(self._bases[name]) if name in self._bases else name


def _is_a_product(kernel: Kernel) -> bool:
    return "alpha" in kernel.fields and "kernel" in kernel.fields
