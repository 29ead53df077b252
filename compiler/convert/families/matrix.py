"""Matrix products."""

import torch
from torch import ops

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import expand, permute, reduce, sizes, squeeze, unsqueeze
from compiler.convert.tensor import Operand, Tensor

aten = ops.aten


def multiply(first: Tensor, second: Tensor, transposed: bool = False) -> Tensor:
    """``first @ second`` by the rules of ``torch.matmul``, or ``first @ second.mT``."""
    if second.rank == 1:
        return squeeze(multiply(first, unsqueeze(second, 1)), [-1])
    if first.rank == 1:
        return squeeze(multiply(unsqueeze(first, 0), second, transposed), [-2])
    net = first.network
    first, second = net.aligned(first, second)
    if first.shape[-1] == 0:
        return _zeros(first, second, transposed)
    if not first.dtype.is_floating_point:
        return _multiply_integers(first, second, transposed)
    if first.shape[-1] == 1:  # TensorRT's own rewrite of this can fail to build
        return first * (_transposed(second) if transposed else second)
    plain = net.trt.MatrixOperation.NONE
    operation = net.trt.MatrixOperation.TRANSPOSE if transposed else plain
    return net.add("matrix_multiply", first, plain, second, operation)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = multiply(x, weight.to(x.dtype), transposed=True)
    return product if bias is None else product + bias.to(x.dtype)


def summing_dtype(dtype: torch.dtype, bias: Tensor | None) -> torch.dtype:
    """The dtype in which to multiply and add ``bias``, for a result in ``dtype``.

    Eager rounds once, after the sum. A product rounded to bf16 first loses what is left when the
    bias cancels most of it. With a constant bias, the layer keeps the speed of bf16.
    """
    is_computed = bias is not None and bias.weight is None
    return torch.float32 if dtype == torch.bfloat16 and is_computed else dtype


def _transposed(x: Tensor) -> Tensor:
    return permute(x, [*range(x.rank - 2), -1, -2])


def _multiply_integers(first: Tensor, second: Tensor, transposed: bool) -> Tensor:
    """TensorRT multiplies only floating-point matrices, and those are not exact."""
    rows = second if transposed else _transposed(second)
    terms = unsqueeze(first.to(torch.int64), -2) * unsqueeze(rows.to(torch.int64), -3)
    return reduce(terms, "SUM", [-1]).to(first.dtype)


def _zeros(first: Tensor, second: Tensor, transposed: bool) -> Tensor:
    """The product over an axis of length 0."""
    zero = first.network.constant(0, first.dtype)
    *batch, rows, columns = sizes(second)
    left = expand(zero, [*sizes(first)[:-1], 1])
    return left + expand(zero, [*batch, 1, rows if transposed else columns])


@converter(aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot, aten.vdot, aten._int_mm)
def matmul(net: Network, first: Tensor, second: Tensor, out_dtype: object = None) -> Tensor:
    return multiply(first.to(net.dtype), second.to(net.dtype))


@converter(aten.linear)
def linear(net: Network, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return affine(x.to(summing_dtype(net.dtype, bias)), weight, bias).to(net.dtype)


@converter(aten.outer, aten.ger)
def outer(net: Network, first: Tensor, second: Tensor) -> Tensor:
    column = unsqueeze(first.to(net.dtype), 1)
    return column & second if net.dtype == torch.bool else column * second.to(net.dtype)


@converter(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def addmm(
    net: Network, bias: Tensor, first: Tensor, second: Tensor, *, beta: Operand, alpha: Operand
) -> Tensor:
    dtype = summing_dtype(net.dtype, bias)
    product = multiply(first.to(dtype), second.to(dtype))
    return _accumulate(bias, product, beta, alpha).to(net.dtype)


@converter(aten.addbmm)
def addbmm(
    net: Network, bias: Tensor, first: Tensor, second: Tensor, *, beta: Operand, alpha: Operand
) -> Tensor:
    return _accumulate(bias, reduce(matmul(net, first, second), "SUM", [0]), beta, alpha)


def _accumulate(bias: Tensor, product: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    product = _times(product, alpha)
    # With a beta of 0, even NaN in the bias is ignored.
    return product if beta == 0 else product + _times(bias.to(product.dtype), beta)


def _times(x: Tensor, factor: Operand) -> Tensor:
    return x if factor == 1 else x * x.network.tensor(factor, x.dtype)
