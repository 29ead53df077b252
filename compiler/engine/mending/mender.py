"""Finds the kernels in a built engine that TensorRT gets wrong, and changes the network to suit.

Whether layers fuse into such a kernel hangs on all that is around them, so the engine is read
rather than foreseen. A model without one is built once, and keeps every fusion. No change alters a
value.
"""

from functools import cached_property

from compiler.convert.network import Network
from compiler.engine.mending.early_reads import kernels_with_early_reads
from compiler.engine.mending.faults import FAULTS
from compiler.engine.mending.wiring import Edge, Wiring


class Unmendable(Exception):
    """A wrong kernel outlasted every barrier."""


class Mender:
    """Changes one network, round after round, until its engine has no known fault."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._tried: dict[tuple[str, Edge], int] = {}

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.network)

    def mend(self, plan: memoryview) -> list[str]:
        """Add barriers against the plan's wrong kernels, and say why. Empty if there are none."""
        notes, planned = [], {}
        for kernel in kernels_with_early_reads(plan):
            for fault in (fault for fault in FAULTS if fault.is_suspect(kernel)):
                places = [(fault.problem, edge) for edge in fault.edges(self.wiring, kernel)]
                left = [p for p in places if self._tried.get(p, 0) < len(fault.barriers)]
                note = f"{fault.problem} in {', '.join(sorted(kernel.nodes)) or kernel.name}"
                if left:
                    planned.update(dict.fromkeys(left, fault))
                    notes.append(note)
                elif fault.must_go:
                    raise Unmendable(note)
        for place, fault in planned.items():
            tried = self._tried.get(place, 0)
            self.wiring.splice(place[1], fault.barriers[tried])
            self._tried[place] = tried + 1
        return notes
