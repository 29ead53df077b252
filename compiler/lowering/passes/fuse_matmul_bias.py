"""Turn ``x @ W + b``, with a constant matrix and a constant vector, into a linear."""

from functools import cache

from torch import fx, ops

from compiler.program.ops import arguments
from compiler.program.program import Program, fake_of, is_op, weight_of
from compiler.program.weights import Weight

aten = ops.aten


def fuse_matmul_bias(program: Program) -> None:
    @cache
    def transposed(weight: Weight) -> fx.Node:
        """One for all the products that share the matrix."""
        return program.constant(weight.map(aten.t.default))

    def fused(program: Program, node: fx.Node) -> fx.Node | None:
        first, second, alpha = arguments(node).values()
        # In ``b + alpha * (x @ W)`` the factor belongs to the product, which a linear cannot scale.
        orders = [(first, second), (second, first)] if alpha == 1 else [(first, second)]
        for product, bias in orders:
            if not isinstance(alpha, fx.Node) and (weight := _matrix(product, bias)):
                args = product.args[0], transposed(weight), _scaled(program, bias, alpha)
                return program.add(aten.linear.default, args, {}, fake_of(node))
        return None

    program.rewrite(fused, aten.add.Tensor)


def _matrix(product: fx.Node, bias: fx.Node) -> Weight | None:
    """The product's constant matrix, if the two can be fused."""
    if not is_op(product, aten.matmul.default, aten.mm.default) or len(product.users) > 1:
        return None
    matrix, vector = weight_of(product.args[1]), weight_of(bias)
    if not (matrix and vector and matrix.dtype.is_floating_point):
        return None
    fits = len(matrix.shape) == 2 and vector.shape == matrix.shape[1:]
    return matrix if fits and vector.dtype == matrix.dtype else None


def _scaled(program: Program, bias: fx.Node, alpha: float) -> fx.Node:
    if alpha == 1:
        return bias
    vector: Weight = bias.meta["weight"]
    return program.constant(Weight(vector.dtype, vector.shape, lambda: vector.tensor() * alpha))
