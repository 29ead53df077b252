"""How many elements go into one element of a node's result."""

import math
from collections.abc import Callable
from typing import Any

from torch import fx

from compiler.graph.snapshot import short_op
from compiler.graph.values import FixedShape
from compiler.lowering.passes.autocast.precisions import tensors_in
from compiler.program.fakes import Fakes
from compiler.program.ops import arguments, op_name
from compiler.program.program import fake_of

Depth = Callable[[dict[str, Any], FixedShape, FixedShape], int]
"""From the arguments by name (a tensor as its shape), the first input's shape and the result's."""


def depth_of_reduction(node: fx.Node, fakes: Fakes) -> int:
    """How many elements go into one of the result, at the example's sizes."""
    return depth_at(node, fakes.example)


def depth_at(node: fx.Node, value: Callable[[Any], Any]) -> int:
    """At the sizes that ``value`` gives for symbolic ones. 0 for a node that reduces nothing."""
    depth = DEPTHS.get(short_op(op_name(node.target)).lstrip("_").removeprefix("native_"))
    inputs = list(tensors_in([fake_of(source) for source in node.all_input_nodes]))
    if depth is None or not inputs:
        return 0

    def shape_of(source: fx.Node) -> Any:
        shape = getattr(fake_of(source), "shape", None)
        return value(fake_of(source)) if shape is None else tuple(map(value, shape))

    named = {name: fx.map_arg(given, shape_of) for name, given in arguments(node).items()}
    first, result = inputs[0].shape, next(tensors_in(fake_of(node))).shape
    return depth(named, tuple(map(value, first)), tuple(map(value, result)))


def _shrinkage(_: dict[str, Any], first: FixedShape, result: FixedShape) -> int:
    return math.ceil(math.prod(first) / max(math.prod(result), 1))


def _along_axis(named: dict[str, Any], first: FixedShape, _: FixedShape) -> int:
    return first[named["dim"]] if first else 1


def _product(named: dict[str, Any], first: FixedShape, _: FixedShape) -> int:
    if named.get("transpose_first"):
        return first[-2]
    return (named.get("mat1") or named.get("batch1") or named.get("mat") or first)[-1]


def _convolution(named: dict[str, Any], *_: FixedShape) -> int:
    return _transposed(named) if named.get("transposed") else math.prod(named["weight"][1:])


def _transposed(named: dict[str, Any], *_: FixedShape) -> int:
    channels, _outputs, *kernel = named["weight"]
    return channels // named["groups"] * math.prod(kernel)


def _window(rank: int) -> Depth:
    return lambda named, *_: math.prod((list(named["kernel_size"]) * rank)[:rank])


def _einsum(named: dict[str, Any], *_: FixedShape) -> int:
    terms, arrow, kept = named["equation"].replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), named["tensors"]):
        before, _dots, after = term.partition("...")
        for letter, size in (*zip(before, shape), *zip(after[::-1], shape[::-1])):
            sizes[letter] = max(size, sizes.get(letter, 1))
    summed = (k for k in sizes if (k not in kept if arrow else terms.count(k) > 1))
    return math.prod(sizes[letter] for letter in summed)


def _group(named: dict[str, Any], first: FixedShape, _: FixedShape) -> int:
    return math.prod(first[1:]) // (named.get("num_groups") or named["group"])


def _each(names: str, depth: Depth) -> dict[str, Depth]:
    return dict.fromkeys(names.split(), depth)


DEPTHS: dict[str, Depth] = {
    **_each("sum nansum mean nanmean prod var std var_mean std_mean logsumexp", _shrinkage),
    **_each("norm linalg_vector_norm linalg_norm frobenius_norm cosine_similarity", _shrinkage),
    **_each("amax amin max min aminmax argmax argmin mse_loss l1_loss", _shrinkage),
    **_each("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", _shrinkage),
    **_each("softmax log_softmax safe_softmax cumsum cumprod logcumsumexp", _along_axis),
    **_each("linear matmul mm bmm mv dot inner addmm baddbmm addmv grouped_mm", _product),
    **_each("conv1d conv2d conv3d convolution", _convolution),
    **_each("conv_transpose1d conv_transpose2d conv_transpose3d", _transposed),
    **_each("layer_norm rms_norm", lambda named, *_: math.prod(named["normalized_shape"])),
    **{f"avg_pool{rank}d": _window(rank) for rank in (1, 2, 3)},
    "group_norm": _group,
    "instance_norm": lambda _, first, __: math.prod(first[2:]),
    "scaled_dot_product_attention": lambda named, *_: max(named["key"][-2:]),
    "einsum": _einsum,
}
