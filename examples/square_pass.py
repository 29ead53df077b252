"""A lowering pass that writes ``x ** 2`` as ``x * x``."""

from torch import fx, ops

import trtviz


@trtviz.lowering_pass
def square_by_product(program: trtviz.Program) -> None:
    program.rewrite(_product, ops.aten.pow.Tensor_Scalar)


def _product(program: trtviz.Program, node: fx.Node) -> fx.Node | None:
    x, exponent = node.args
    if exponent != 2:
        return program.leave(node, f"The exponent is {exponent}, not 2.")
    return program.call(ops.aten.mul.Tensor, x, x)
