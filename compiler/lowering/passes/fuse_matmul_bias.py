"""Turn ``x @ W + b``, with a constant matrix and a constant vector, into a linear."""

from functools import cache
from typing import Any

from torch import Tensor, fx, ops

from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op, weight_of
from compiler.program.weights import Weight

aten = ops.aten
PRODUCTS = (aten.matmul.default, aten.mm.default)


def fuse_matmul_bias(program: Program) -> None:
    @cache
    def transposed(weight: Weight) -> fx.Node:
        """One for all the products that share the matrix."""
        return program.constant(weight.map(aten.t.default))

    def fused(program: Program, node: fx.Node) -> fx.Node | None:
        first, second, alpha = arguments(node).values()
        for product, bias in ((first, second), (second, first)):
            if not (is_op(product, *PRODUCTS) and _is_like_a_bias(bias)):
                continue
            if why := _obstacle(product, bias, alpha, is_first=product is first):
                program.leave(product, why)
                program.leave(node, why)
                continue
            matrix = transposed(product.args[1].meta["weight"])
            args = product.args[0], matrix, _scaled(program, bias, alpha)
            return program.add(aten.linear.default, args, {}, fake_of(node))
        return None

    program.rewrite(fused, aten.add.Tensor)


def _is_like_a_bias(term: object) -> bool:
    """Nobody would wonder why a residual or a number is not fused."""
    fake = fake_of(term)
    return isinstance(fake, Tensor) and (fake.dim() == 1 or bool(weight_of(term)))


def _obstacle(product: fx.Node, bias: fx.Node, alpha: Any, is_first: bool) -> str:
    """Why the two cannot be fused; empty if they can."""
    matrix, vector = weight_of(product.args[1]), weight_of(bias)
    if len(product.users) > 1:
        return f"Other nodes read {product.name} without the bias."
    if matrix is None:
        return f"The right operand of {product.name} is not a constant."
    if vector is None:
        return f"The bias {bias.name} is not a constant."
    if len(matrix.shape) != 2 or vector.shape != matrix.shape[1:]:
        shapes = f"{list(matrix.shape)} and {list(vector.shape)}"
        return f"A linear takes a matrix and a bias for each column, not the shapes {shapes}."
    if not matrix.dtype.is_floating_point or vector.dtype != matrix.dtype:
        return "A linear takes a matrix and a bias of one floating-point dtype."
    if isinstance(alpha, fx.Node):
        return "The sum's alpha is not a constant."
    if alpha != 1 and not is_first:
        return "The sum's alpha scales the product, which a linear cannot do."
    return ""


def _scaled(program: Program, bias: fx.Node, alpha: float) -> fx.Node:
    if alpha == 1:
        return bias
    vector: Weight = bias.meta["weight"]
    return program.constant(Weight(vector.dtype, vector.shape, lambda: vector.tensor() * alpha))
