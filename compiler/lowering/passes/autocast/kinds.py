"""Ops by what they do to the magnitude of their operands."""

import operator
from collections.abc import Iterator

import torch
from torch import fx

from compiler.graph.snapshot import short_op
from compiler.lowering.passes.autocast.precisions import tensors_in
from compiler.program.ops import arguments, op_name
from compiler.program.private import parameters
from compiler.program.program import fake_of


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


BOUNDED = _names(
    "sin cos tanh sigmoid hardsigmoid hardtanh erf erfc sign sgn atan atan2 frac log log2 log10 "
    "log1p layer_norm rms_norm group_norm instance_norm cosine_similarity one_hot"
)
SHARES = _names("softmax safe_softmax")
SUMS = _names("sum nansum cumsum")
NORMS = _names("norm linalg_vector_norm linalg_norm frobenius_norm")
REPEATED_PRODUCTS = _names("prod cumprod")
EXPONENTIALS = _names("exp exp2 expm1 sinh cosh")
ACCUMULATIONS = _names("index_add scatter_add scatter_reduce bincount histc embedding_bag trace")
MULTIPLICATIONS = _names("mul multiply outer ger kron")
DIVISIONS = _names("div divide true_divide floor_divide")
POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1, "square": 2, "var": 2}
ADDITIONS = _names("add sub rsub")
INDICES = _names("argmax argmin argsort nonzero argwhere searchsorted bucketize randperm")
LOOKUPS = _names("slice narrow select index index_select gather embedding take")
MATRIX_PRODUCTS = _names("linear matmul mm bmm mv dot inner addmm baddbmm addmv einsum grouped_mm")
CONVOLUTIONS = _names(
    "convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)
_OTHER_PRODUCTS = _names("cumsum cumprod prod pow addcmul addcdiv addr lerp")
MAGNIFYING = MULTIPLICATIONS | DIVISIONS | MATRIX_PRODUCTS | _OTHER_PRODUCTS
"""Ops in which an operand's rounding error grows with the result."""
ATTENTION = "scaled_dot_product_attention"
NOT_VALUES = _names("index indices target offsets repeats")
"""Arguments that only choose among the values of others."""
NUMBER_TYPES = ("Tensor", "number", "float")
SUM_REDUCTION = 2


def operands(node: fx.Node) -> Iterator[fx.Node]:
    """The inputs whose values go into the result: no sizes, indices, masks or mere patterns."""
    schema, name = parameters(node.target), name_of(node)
    if name.startswith("sym_"):
        return
    if schema is None:
        yield from node.all_input_nodes
        return
    found: list[fx.Node] = []
    for parameter, value in zip(schema, arguments(node).values()):
        is_number = any(kind in parameter.type for kind in NUMBER_TYPES)
        if is_number and parameter.name not in NOT_VALUES:
            fx.map_arg(value, found.append)
    if name.endswith("_like") or name.startswith("new_"):
        found = found[1:]
    elif name.endswith("_as"):
        found = found[:1]
    elif name in ("where", "masked_fill"):
        found = [
            source for source in found if getattr(fake_of(source), "dtype", None) != torch.bool
        ]
    yield from found


def name_of(node: fx.Node) -> str:
    return short_op(op_name(node.target)).strip("_").removeprefix("native_")


def is_item_of_indices(node: fx.Node) -> bool:
    """Whether it is the integer result of an op on floats, such as ``topk``."""
    if node.target is not operator.getitem or getattr(fake_of(node), "dtype", 0) != torch.int64:
        return False
    return any(item.is_floating_point() for item in tensors_in(fake_of(node.args[0])))


def accumulates(node: fx.Node) -> bool:
    name = name_of(node)
    if name == "index_put" or "loss" in name or "entropy" in name or name == "kl_div":
        named = arguments(node)
        return bool(named.get("accumulate")) or named.get("reduction") == SUM_REDUCTION
    return name in ACCUMULATIONS
