"""The products into which lowering has fused a swap of the last two axes."""

from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.tensor import Tensor
from compiler.program.own_ops import TRANSPOSING_LINEAR, TRANSPOSING_MATMUL


@converter(TRANSPOSING_MATMUL)
def matmul(
    net: Network, first: Tensor, second: Tensor, transpose_first: bool, transpose_second: bool
) -> Tensor:
    first, second = net.aligned(first.to(net.dtype), second.to(net.dtype))
    reads = net.trt.MatrixOperation.NONE, net.trt.MatrixOperation.TRANSPOSE
    return net.add(
        "matrix_multiply", first, reads[transpose_first], second, reads[transpose_second]
    )


@converter(TRANSPOSING_LINEAR)
def linear(
    net: Network,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transpose_first: bool,
    transpose_second: bool,
) -> Tensor:
    product = matmul(net, x, weight, transpose_first, not transpose_second)
    return product if bias is None else product + bias.to(net.dtype)
