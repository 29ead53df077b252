"""What a split costs, in counts: FLOPs, weight bytes and crossing tensors. Never in time."""

from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from typing import NamedTuple

from compiler.graph.bodies import COND, WHILE_LOOP, is_control_flow, rows_of
from compiler.graph.expressions import evaluate
from compiler.graph.lowered import LoweredModel
from compiler.graph.ranges import Ranges
from compiler.graph.snapshot import Node, Ref, Snapshot, leaves
from compiler.graph.values import DATA_TYPES, FixedShape, Value
from compiler.partition.result import Block, Partition


class BlockCost(NamedTuple):
    nodes: int
    flops: int
    weight_bytes: int
    tensors_in: int
    bytes_in: int
    tensors_out: int
    bytes_out: int


class SplitCost(NamedTuple):
    flops: int
    flops_in_tensorrt: int
    crossing_tensors: int
    """Values that one block makes and another reads."""
    crossing_bytes: int


class Work(NamedTuple):
    graph: Snapshot
    node: Node
    flops: int


class OptSizes:
    """The shapes and bytes of values, with each dynamic size at its opt."""

    def __init__(self, ranges: Ranges) -> None:
        self._sizes = {name: span.opt for name, span in ranges.items()}
        self._shapes: dict[Value, FixedShape] = {}

    def bytes_of(self, value: Value) -> int:
        parts = (part for part in value.parts() if part.dtype in DATA_TYPES)
        return sum(prod(self.shape(part)) * DATA_TYPES[part.dtype].bytes for part in parts)

    def shape(self, value: Value) -> FixedShape:
        """A size that depends on tensor data counts as 1."""
        if value not in self._shapes:
            self._shapes[value] = tuple(map(self._size, value.shape))
        return self._shapes[value]

    def _size(self, size: int | str) -> int:
        try:
            return int(evaluate(size, self._sizes))
        except (KeyError, ValueError, ArithmeticError):
            return 1


class CostModel(OptSizes):
    """Measures one lowered graph at its opt sizes. Keep it: it remembers each node's FLOPs.

    A multiply-add counts as two FLOPs, and any other op as one for each element.
    """

    def __init__(self, lowering: LoweredModel, ranges: Ranges) -> None:
        super().__init__(ranges)
        self.lowering, self.snapshot = lowering, lowering.lowered

    @cached_property
    def flops(self) -> dict[str, int]:
        none = dict.fromkeys([node.name for node in self.snapshot.ops], 0)
        return none | {name: sum([x.flops for x in parts]) for name, parts in self._parts.items()}

    @property
    def work(self) -> list[Work]:
        """That of each node with FLOPs, and of the products within it."""
        return [part for name, parts in self._parts.items() if self.flops[name] for part in parts]

    @cached_property
    def _parts(self) -> dict[str, list[Work]]:
        graph, verdicts = self.snapshot, self.lowering.verdicts
        return {n.name: self._work(n, graph) for n in graph.ops if verdicts[n.name].computes}

    def _work(self, node: Node, graph: Snapshot) -> list[Work]:
        """The node's own FLOPs, then those of the products within it.

        A ``cond`` counts its dearer branch, and a ``while_loop`` one trip.
        """
        own = Work(graph, node, self._flops(node, graph))
        if not is_control_flow(node):
            return [own]
        inner = [
            [part for op in body.ops if _is_product_or_holder(op) for part in self._work(op, body)]
            for body in node.bodies
        ]
        if node.op == COND:
            inner = [max(inner, key=lambda parts: sum(part.flops for part in parts))]
        trips = 1 if node.op in (COND, WHILE_LOOP) else self._size(rows_of(node, graph))
        return [own, *(x._replace(flops=x.flops * trips) for parts in inner for x in parts)]

    @cached_property
    def total_flops(self) -> int:
        return sum(self.flops.values())

    def split(self, partition: Partition) -> SplitCost:
        total = self.total_flops
        outside = sum(map(self.flops.__getitem__, partition.reasons))
        crossing = crossing_values(partition)
        return SplitCost(total, total - outside, len(crossing), self.bytes(crossing))

    def block(self, partition: Partition, block: Block) -> BlockCost:
        inputs, weights, outputs = partition.boundary(block)
        flops = sum(map(self.flops.__getitem__, block.nodes))
        return BlockCost(
            nodes=len(block.nodes),
            flops=flops,
            weight_bytes=self.bytes(weights),
            tensors_in=len(inputs),
            bytes_in=self.bytes(inputs),
            tensors_out=len(outputs),
            bytes_out=self.bytes(outputs),
        )

    def bytes(self, names: Iterable[str]) -> int:
        return sum(self.bytes_of(self.snapshot[name].value) for name in names)

    def _flops(self, node: Node, graph: Snapshot) -> int:
        result = self.shape(next(node.value.parts(), node.value))
        read = (graph[arg.name].value for arg in leaves(node.args) if isinstance(arg, Ref))
        operands = [self.shape(value) for value in read if value.kind == "tensor"]
        if formula := MULTIPLY_ADDS.get(node.short_op):
            return 2 * formula(node, result, operands)
        reads_all = operands and node.short_op not in LOOKUPS
        return max(prod(result), prod(operands[0]) if reads_all else 0)


def _is_product_or_holder(node: Node) -> bool:
    return node.short_op in MULTIPLY_ADDS or is_control_flow(node)


def crossing_values(partition: Partition) -> list[str]:
    if len(partition.blocks) < 2:
        return []
    block_of, nodes = partition.block_of, partition.snapshot.by_name
    crossing = {
        source: None
        for block in partition.blocks
        for name in block.nodes
        for source in nodes[name].inputs
        if block_of.get(source, block) is not block
    }
    return list(crossing)


def _product(operand: int) -> Callable[[Node, FixedShape, list[FixedShape]], int]:
    def multiply_adds(node: Node, result: FixedShape, operands: list[FixedShape]) -> int:
        # The fused products end with two flags, for reading each operand transposed.
        transposed = node.op.startswith("trtviz.") and node.args[-2]
        return prod(result) * (
            operands[operand][-2 if transposed else -1] if operands[operand] else 1
        )

    return multiply_adds


def _convolution(node: Node, result: FixedShape, operands: list[FixedShape]) -> int:
    transposed = "transpose" in node.op or (len(node.args) > 7 and node.args[6] is True)
    return prod(operands[0] if transposed else result) * prod(operands[1][1:])


def _attention(node: Node, result: FixedShape, operands: list[FixedShape]) -> int:
    query, key = operands[:2]
    return (prod(query) + prod(result)) * key[-2]


def _recurrent(node: Node, result: FixedShape, operands: list[FixedShape]) -> int:
    return prod(result[:-1]) * sum(prod(shape) for shape in operands[1:] if len(shape) == 2)


def _einsum(node: Node, result: FixedShape, operands: list[FixedShape]) -> int:
    inputs, _, output = str(node.args[0]).replace(" ", "").partition("->")
    summed: dict[str, int] = {}
    for term, shape in zip(inputs.split(","), operands):
        front, _, back = term.partition("...")
        summed |= dict(zip(front, shape)) | dict(zip(reversed(back), reversed(shape)))
    kept = output or "".join(letter for letter in summed if inputs.count(letter) == 1)
    return prod(result) * prod(size for letter, size in summed.items() if letter not in kept)


LOOKUPS = ("embedding", "index", "index_select", "gather", "take")
MULTIPLY_ADDS: dict[str, Callable[[Node, FixedShape, list[FixedShape]], int]] = {
    **dict.fromkeys(["linear", "matmul", "mm", "bmm", "mv", "dot"], _product(0)),
    **dict.fromkeys(["addmm", "baddbmm", "addmv"], _product(1)),
    **dict.fromkeys(["convolution", "_convolution", "conv1d", "conv2d", "conv3d"], _convolution),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], _convolution),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], _recurrent),
    "scaled_dot_product_attention": _attention,
    "_scaled_dot_product_efficient_attention": _attention,
    "_scaled_dot_product_flash_attention": _attention,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "einsum": _einsum,
}
