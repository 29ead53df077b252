"""Finds the kernels in a built engine that TensorRT gets wrong, and changes the network to suit.

Whether layers fuse into such a kernel hangs on all that is around them, so the engine is read
rather than foreseen. A model without one is built once, and keeps every fusion. No change alters a
value.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import torch

from compiler.convert.network import Network
from compiler.convert.tensor import Tensor
from compiler.convert.view_guard import isolated
from compiler.engine.plan import Kernel, kernels_in
from compiler.engine.wiring import Edge, Wiring

PRODUCTS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION")
UNFUSED = (*PRODUCTS, "POOLING", "CUMULATIVE", "SHAPE", "CONSTANT")
"""A generated kernel reads nothing through these layers."""


class KernelFault(NamedTuple):
    problem: str
    is_suspect: Callable[[Kernel], bool]
    edges: Callable[[Wiring, Kernel], Iterator[Edge]]
    """Where the barriers go."""
    barriers: tuple[Callable[[Tensor], Tensor], ...]
    """The cheapest first. The next is added if the kernel is still there."""
    must_go: bool
    """Whether the kernel is wrong as long as it is suspect, or right once it has its barriers."""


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
        for kernel in kernels_in(plan):
            for fault in (fault for fault in FAULTS if fault.is_suspect(kernel)):
                places = [(fault.problem, edge) for edge in fault.edges(self.wiring, kernel)]
                left = [p for p in places if self._tried.get(p, 0) < len(fault.barriers)]
                note = f"{fault.problem} in {', '.join(sorted(kernel.nodes))}"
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


def _has_own_bias(kernel: Kernel) -> bool:
    """TensorRT-RTX 1.6 can fold a bias into the product itself, and then never adds it."""
    return kernel.kind == "fully_connected" and kernel.has("bias")


def _after_products(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, *PRODUCTS):
        yield from wiring.readers[wiring.outputs(layer)[0]]


def _times_ones(x: Tensor) -> Tensor:
    """It fuses with the product, as the bias then does. A single 1 would be simplified away."""
    return x * x.network.constant(torch.ones(max(x.shape[-1], 1), dtype=x.dtype))


def _reduces_a_join(kernel: Kernel) -> bool:
    """Such a kernel forgets how far a concatenation shifts a tensor that it also reads elsewhere.

    Rotary positions before a norm are the common case.
    """
    return kernel.reduces and kernel.fuses("Conc")


def _shifted_operands(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, "CONCATENATION"):
        yield from (edge for edge in wiring.inputs(layer)[1:] if _is_read_twice(wiring, edge))


def _is_read_twice(wiring: Wiring, start: Edge) -> bool:
    """Whether anything that a kernel computes ``start`` from has another reader that can fuse."""
    edges, pending = {start}, [start]
    while pending:
        producer = wiring.producers.get(wiring.sources[pending.pop()])
        if producer and wiring.kind(producer) not in UNFUSED:
            pending += (earlier := set(wiring.inputs(producer)) - edges)
            edges |= earlier
    others = {reader for edge in edges for reader in wiring.readers[wiring.sources[edge]]} - edges
    return any(
        wiring.kind(edge.layer) not in UNFUSED and not _is_constant(wiring, edge) for edge in others
    )


def _is_constant(wiring: Wiring, edge: Edge) -> bool:
    producer = wiring.producers.get(wiring.sources[edge])
    return producer is not None and wiring.kind(producer) == "CONSTANT"


FAULTS = (
    KernelFault("a dropped bias", _has_own_bias, _after_products, (_times_ones, isolated), True),
    KernelFault("a misread concatenation", _reduces_a_join, _shifted_operands, (isolated,), False),
)
