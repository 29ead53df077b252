"""Which product each quantize and dequantize belongs to. TensorRT fuses them only together."""

from collections.abc import Iterator

from compiler.graph.lowered import Reason
from compiler.graph.snapshot import Node, Snapshot

QUANTIZE, DEQUANTIZE = "trtviz.quantize.default", "trtviz.dequantize.default"
MATRIX_PRODUCTS = frozenset({"linear", "matmul", "mm", "bmm", "addmm", "baddbmm"})
CONVOLUTIONS = frozenset({"conv1d", "conv2d", "conv3d", "convolution"})
PRODUCTS = frozenset(
    {*MATRIX_PRODUCTS, *CONVOLUTIONS, "einsum", "embedding", "_grouped_mm"}
    | {f"conv_transpose{rank}d" for rank in (1, 2, 3)}
)
"""The ops that quantized weights are for. A lookup is a product with a one-hot vector."""
RESHAPES = frozenset(
    {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"}
)
TRANSPOSES = frozenset({"t", "transpose", "permute", "mT", "numpy_T"})
VIEWS = RESHAPES | TRANSPOSES


def leaders(snapshot: Snapshot) -> dict[str, str]:
    """Each node on the way from a quantize to its product, with that product.

    A pair that feeds no product is led by its dequantize. Lowering has given each product a pair
    of its own, so every such node has one user.
    """
    found: dict[str, str] = {}
    for node in reversed([node for node in snapshot.ops if node.op in (QUANTIZE, DEQUANTIZE)]):
        *way, reader = _way_on(snapshot, node)
        is_read = reader.op == DEQUANTIZE if node.op == QUANTIZE else reader.short_op in PRODUCTS
        if is_read:
            found |= {step.name: found.get(reader.name, reader.name) for step in way}
    return found


def _way_on(snapshot: Snapshot, node: Node) -> Iterator[Node]:
    """The node and its sole users, up to the first that is neither a view nor an inserted cast."""
    yield node
    while len(users := snapshot.users[node.name]) == 1:
        yield (node := snapshot[users[0]])
        if node.short_op not in VIEWS and not node.is_inserted_cast:
            return


def block_together(led_by: dict[str, str], reasons: dict[str, Reason]) -> None:
    """If one node of a product and its pairs stays in PyTorch, so do the others."""
    causes = {led_by[name]: name for name in led_by if name in reasons}
    causes |= {leader: leader for leader in led_by.values() if leader in reasons}
    for name in (*led_by, *led_by.values()):
        if (cause := causes.get(led_by.get(name, name))) and name not in reasons:
            message = (
                f"{reasons[cause].message} That holds for {cause}, and a product is never parted "
                "from the nodes that quantize and dequantize its operands."
            )
            reasons[name] = reasons[cause]._replace(message=message)
