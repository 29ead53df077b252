"""The kernels that TensorRT-RTX 1.6 gets wrong: how each is recognised, and what breaks it up."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch

from compiler.convert.tensor import Tensor
from compiler.convert.workarounds.unrolling import cut
from compiler.convert.workarounds.view_guard import isolated
from compiler.device.dtypes import DYNAMIC
from compiler.device.gpus import overlaps_kernels
from compiler.device.kernels import Kernel, View
from compiler.engine.mending.wiring import Edge, Wiring

PRODUCTS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION")
UNFUSED = (*PRODUCTS, "POOLING", "CUMULATIVE", "SHAPE", "CONSTANT")
"""A generated kernel reads nothing through these layers."""
CONVOLVING = ("corrltn", "deconvolution")
CHANNELS = 1
MULTIPLYING = ("SCALE", "NORMALIZATION", "PARAMETRIC_RELU", "DEQUANTIZE", "MATRIX_MULTIPLY")
COPYING = ("", "move", "cast")
BLIND_TO_SIGNS = (*COPYING, "add", "sub", "mul", "div", "select")
"""Steps of a generated kernel that no compiler simplifies for an operand that is not negative."""
ASSIGNMENT = re.compile(r"^\s*(?:\w+ )?(__v\d+) =\s+(.*);$", re.MULTILINE)
STEP = re.compile(r"__myln_([a-z0-9]+)\w*(?:<.*>)?\(")
VARIABLE = re.compile(r"__v\d+")


class KernelFault(NamedTuple):
    problem: str
    is_suspect: Callable[[Kernel], bool]
    edges: Callable[[Wiring, Kernel], Iterator[Edge]]
    """Where the barriers go."""
    barriers: tuple[Callable[[Tensor], Tensor], ...]
    """The cheapest first. The next is added if the kernel is still there."""
    must_go: bool
    """Whether the kernel is wrong as long as it is suspect, or right once it has its barriers."""


def _times_ones(x: Tensor) -> Tensor:
    """It fuses with its neighbours. A single 1 would be simplified away, so this is a vector."""
    axis = max((axis for axis, length in enumerate(x.shape) if length > 1), default=None)
    if axis is None:
        return isolated(x)
    ones = torch.ones(x.shape[axis], *[1] * (x.rank - axis - 1), dtype=x.dtype)
    return x * x.network.constant(ones)


# A dropped bias: linear, relu, square


def _has_own_bias(kernel: Kernel) -> bool:
    """A bias that is folded into the product itself is never added.

    With dynamic sizes, such a product can also be left with no code, under a name with no steps.
    """
    return kernel.name == "__myl_Fc" or (kernel.kind == "fully_connected" and kernel.has("bias"))


def _after_products(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, *PRODUCTS):
        yield from wiring.readers[wiring.outputs(layer)[0]]


# A misread concatenation: rotary positions or a token shift, then a norm


def _reduces_a_join(kernel: Kernel) -> bool:
    """Such a kernel forgets how far a concatenation shifts a tensor that it also reads directly."""
    return kernel.reduces and "Conc" in kernel.name


def _shifted_operands(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    shifted = []
    for layer in wiring.layers_of(kernel.nodes, "CONCATENATION"):
        shifted += wiring.inputs(layer)[1:]
    for layer in wiring.layers_of(kernel.nodes, "SLICE"):
        if wiring.setting(layer, "mode") != "STRICT_BOUNDS":  # padding becomes a concatenation
            shifted.append(Edge(layer, 0))
    return (edge for edge in shifted if _is_read_twice(wiring, edge))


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


# A product taken for a square: a squeeze-and-excitation gate, then relu6


def _relies_on_a_false_square(kernel: Kernel) -> bool:
    """Whether a kernel does more than scale and store a product of two values in shared memory.

    A kernel that transposes passes its inputs through one tile of shared memory in turn. Its
    compiler takes the product of two such reads for a square, and so for never negative.
    """
    staged, squares = set[str](), set[str]()
    for name, expression in ASSIGNMENT.findall(kernel.source) if "__shmem" in kernel.source else ():
        step = found[1] if (found := STEP.match(expression)) else ""
        reads = set(VARIABLE.findall(expression))
        if "__shmem" in expression or (step in COPYING and reads & staged):
            staged.add(name)
        elif step == "mul" and len(reads & staged) == 2:
            squares.add(name)
        elif reads & squares and step not in BLIND_TO_SIGNS:
            return True
        elif reads & squares and not reads & staged:
            squares.add(name)
    return False


def _after_multiplications(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, "ELEMENTWISE", *MULTIPLYING):
        if wiring.kind(layer) in MULTIPLYING or wiring.setting(layer, "op") in ("PROD", "POW"):
            yield from wiring.readers[wiring.outputs(layer)[0]]


# A result that is never stored: a router's scores, which are also reshaped for topk


def _skips_an_output(kernel: Kernel) -> bool:
    """A kernel with several results can leave out those that it computes before a reshape."""
    if "Resh" not in kernel.name:  # elsewhere, an output that is never stored is an empty one
        return False
    signature, _, body = kernel.source.partition("{")
    passed = zip(VARIABLE.findall(signature), kernel.tensors("args"))
    uses = set(VARIABLE.findall(body))
    is_used: dict[str, bool] = {}
    for parameter, tensor in passed:  # one that is updated in place is passed twice
        is_used[tensor] = is_used.get(tensor, False) or parameter in uses
    return not all(is_used.get(tensor, True) for tensor in kernel.tensors("output_args"))


def _around_reshapes(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, "SHUFFLE", "SQUEEZE", "UNSQUEEZE"):
        yield from wiring.readers[wiring.outputs(layer)[0]]


# A result that is stored in part: one tensor, resized to two scales


def _stores_through_a_resize(kernel: Kernel) -> bool:
    """Such a kernel stores the resize's input only where the resize samples it."""
    return kernel.name.find("Resi") > len("__myl_") and len(kernel.tensors("output_args")) > 1


def _shrunk_inputs(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, "RESIZE"):
        before, after = wiring.shapes(layer)
        sizes = zip(before[2:], after[2:])
        if any(old > new or DYNAMIC in (old, new) for old, new in sizes):
            yield Edge(layer, 0)


# A result that is stored without its gaps: a convolution, then padding


def _convolves_into_gaps(kernel: Kernel) -> bool:
    """Such a kernel stores its pixels evenly spaced, whatever lies between its rows or images."""
    return kernel.kind in CONVOLVING and any(map(_has_gaps, kernel.written_views))


def _has_gaps(view: View) -> bool:
    """Other than beside its channels, as where the results of several convolutions are joined."""
    axes = [axis for axis in view.axes if axis == CHANNELS or view.sizes[axis] != "1"]
    steps = [
        (view.strides[inner], view.sizes[inner], view.strides[outer])
        for inner, outer in pairwise(axes)
        if inner != CHANNELS
    ]
    if not all(number.isdigit() for step in steps for number in step):
        return view.sizes[CHANNELS + 1 :] != view.base_sizes[CHANNELS + 1 :]
    return any(int(stride) * int(size) != int(outer) for stride, size, outer in steps)


# A transposition out of turn: fused attention, linear layers, then tokens turned into an image


def _restores_a_transposed_order(kernel: Kernel) -> bool:
    """Fused attention puts the tokens outermost, and TensorRT undoes that as late as it can.

    If it has moved a transposition from a product's result to its operand meanwhile, it undoes the
    order on the wrong axes, in a kernel that belongs to no node.
    """
    return kernel.name.startswith("__myl_MoveReshTranResh") and kernel.nodes == {""}


def _transposed_products(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(None, "SHUFFLE"):
        order = wiring.setting(layer, "first_transpose") or ()
        if list(order) != sorted(order) and _follows_a_product(wiring, Edge(layer, 0)):
            yield Edge(layer, 0)


def _follows_a_product(wiring: Wiring, edge: Edge) -> bool:
    while producer := wiring.producers.get(wiring.sources[edge]):
        if wiring.kind(producer) not in ("ELEMENTWISE", "ACTIVATION", "UNARY", "CAST"):
            return wiring.kind(producer) == "MATRIX_MULTIPLY"
        edge = Edge(producer, 0)
    return False


# A deconvolution that cannot be loaded: one in fp32, then a cast to half precision


def _casts_a_deconvolution(kernel: Kernel) -> bool:
    """For some settings, the GPU then has no kernel for it."""
    return kernel.name.startswith("__myl_Deco") and "Cast" in kernel.name


def _after_wide_deconvolutions(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    for layer in wiring.layers_of(kernel.nodes, "DECONVOLUTION"):
        if wiring.dtype(layer) == torch.float32:
            yield from wiring.readers[wiring.outputs(layer)[0]]


# A residual that is read too early: a product, plus the result of the kernel before it


def _reads_an_operand_early(kernel: Kernel) -> bool:
    return kernel.reads_early and overlaps_kernels()


def _before_sums(wiring: Wiring, kernel: Kernel) -> Iterator[Edge]:
    """On both sides, or else a sum of two products would be fused into the other one."""
    yield from _after_products(wiring, kernel)
    for layer in wiring.layers_of(kernel.nodes, "ELEMENTWISE"):
        yield from (term for term in wiring.inputs(layer) if _is_from_outside(wiring, term, kernel))


def _is_from_outside(wiring: Wiring, edge: Edge, kernel: Kernel) -> bool:
    producer = wiring.producers.get(wiring.sources[edge])
    if producer is None or _is_constant(wiring, edge):
        return False
    return wiring.node(producer) not in kernel.nodes


FAULTS = (
    KernelFault(
        "a dropped bias",
        _has_own_bias,
        _after_products,
        barriers=(_times_ones, isolated),
        must_go=True,
    ),
    KernelFault(
        "a misread concatenation",
        _reduces_a_join,
        _shifted_operands,
        barriers=(isolated,),
        must_go=False,
    ),
    KernelFault(
        "a product taken for a square",
        _relies_on_a_false_square,
        _after_multiplications,
        barriers=(_times_ones, cut),
        must_go=True,
    ),
    KernelFault(
        "a result that is never stored",
        _skips_an_output,
        _around_reshapes,
        barriers=(isolated, cut),
        must_go=True,
    ),
    KernelFault(
        "a result that is stored in part",
        _stores_through_a_resize,
        _shrunk_inputs,
        barriers=(cut,),
        must_go=False,
    ),
    KernelFault(
        "a result that is stored without its gaps",
        _convolves_into_gaps,
        _after_products,
        barriers=(isolated, cut),
        must_go=True,
    ),
    KernelFault(
        "a transposition out of turn",
        _restores_a_transposed_order,
        _transposed_products,
        barriers=(isolated, cut),
        must_go=False,
    ),
    KernelFault(
        "a deconvolution that cannot be loaded",
        _casts_a_deconvolution,
        _after_wide_deconvolutions,
        barriers=(isolated, cut),
        must_go=False,
    ),
    KernelFault(
        "a residual that is read too early",
        _reads_an_operand_early,
        _before_sums,
        barriers=(isolated, cut),
        must_go=True,
    ),
)
