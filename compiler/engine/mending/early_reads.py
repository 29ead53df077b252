"""Finds the kernels that may read a tensor before the kernel ahead of them has written it.

From compute capability 9.0 on, a kernel lets the next one start while it still runs. If that is a
product, it waits before it loads its two factors, but not before it loads what it then adds to
their product, or scales it by.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from compiler.device.kernels import Kernel, Listing, Writer, listings_in

NEVER_OVERTAKEN = re.compile(r"__myl_(\w*Gath\w*|(Resh|Move|Tran|Slic|Repl|Conc)+)")
"""Kernels that gather, or only copy, have never been seen to lose the race."""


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
        given = dict.fromkeys(listing.inputs, Writer())
        self._pending = defaultdict[str, dict[str, Writer]](given.copy)
        self._signalled: dict[str, dict[str, Writer]] = {}

    def enqueue(self, kernel: Kernel) -> Kernel:
        """The kernel, with its ``early_reads``."""
        stream = kernel.fields.get("stream", "")
        pending = self._pending[stream]
        if kernel.kind == "signal":
            self._signalled[kernel.fields["event"]] = pending
        elif kernel.kind == "wait":  # in a CUDA graph, that is as loose as following on one stream
            joined = self._signalled.get(kernel.fields["event"], {})
            beside = {name: writer._replace(is_beside=True) for name, writer in joined.items()}
            self._pending[stream] = beside | pending
        elif kernel.kind == "function":
            written = [] if NEVER_OVERTAKEN.fullmatch(kernel.name) else kernel.outputs
            writer = Writer(kernel.nodes, is_generated=True)
            self._pending[stream] = dict.fromkeys(map(self._base, written), writer)
        elif "scratchspace" in kernel.fields:
            writer = Writer(kernel.nodes)
            self._pending[stream] = dict.fromkeys(map(self._base, kernel.outputs), writer)
            read = map(self._base, self._late_operands(kernel))
            return kernel._replace(early_reads=tuple(pending[x] for x in read if x in pending))
        return kernel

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
