"""The products into which lowering has fused a swap of the last two axes."""

from compiler.convert.families.matrix import summing_dtype
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor
from compiler.program.own_ops import TRANSPOSING_LINEAR, TRANSPOSING_MATMUL


@converter(TRANSPOSING_MATMUL)
def matmul(
    net: Network, first: Tensor, second: Tensor, transpose_first: bool, transpose_second: bool
) -> Tensor:
    return _product(first.to(net.dtype), second.to(net.dtype), transpose_first, transpose_second)


@converter(TRANSPOSING_LINEAR)
def linear(
    net: Network,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transpose_first: bool,
    transpose_second: bool,
) -> Tensor:
    dtype = summing_dtype(net.dtype, bias)
    product = _product(x.to(dtype), weight.to(dtype), transpose_first, not transpose_second)
    return product if bias is None else (product + bias.to(dtype)).to(net.dtype)


def _product(
    first: Tensor, second: Tensor, transpose_first: bool, transpose_second: bool
) -> Tensor:
    net, operations = first.network, first.network.trt.MatrixOperation
    first, second = net.aligned(first, second)
    first_read = operations.TRANSPOSE if transpose_first else operations.NONE
    second_read = operations.TRANSPOSE if transpose_second else operations.NONE
    return net.add("matrix_multiply", first, first_read, second, second_read)
