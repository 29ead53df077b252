"""What rounding alone does to a model: a run in fp32, with each node's mantissas cut short."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from compiler.device.gpus import device_of
from compiler.graph.bodies import every_graph
from compiler.graph.ranges import Ranges
from compiler.graph.snapshot import Snapshot
from compiler.partition.costs import OptSizes
from compiler.program.bounded import Bounded
from compiler.program.interpret import CPU, Values
from compiler.program.ops import may_alias, mutates

FP32_BITS = 23
TF32_BITS = 10
MANTISSA_BITS = {"float16": 10, "bfloat16": 7}
REORDERED_BITS = 21
"""What is left of fp32 when sums are made in another order."""
PRODUCTS = ("linear", "matmul", "mm", "conv", "attention", "einsum", "lstm", "gru", "rnn")
LOW = (torch.float16, torch.bfloat16)
HASH_FACTORS = (0x2545F491, 0x5BD1E995)
"""Each gives a way to round up or down by chance."""
HEAVY_BYTES = 100 << 20
"""Of all the values that a graph computes."""
OWN_PRODUCTS = ("trtviz.linear", "trtviz.matmul", "trtviz.grouped_mm")
PLAIN_OPS = ("aten.", "operator.", "torch.sym", *OWN_PRODUCTS)


def kept_bits(lowered: Snapshot, in_tf32: bool) -> dict[str, int]:
    """How many bits of mantissa each node works with."""
    bits = {}
    for graph, node in ((part, op) for part in every_graph(lowered) for op in part.ops):
        values = [node.value, *(graph[name].value for name in node.inputs)]
        dtypes = {part.dtype for value in values for part in value.parts()}
        bits[node.name] = bits_of(node.short_op, dtypes, in_tf32)
    return bits


def bits_of(op: str, dtypes: set[str], in_tf32: bool) -> int:
    own = TF32_BITS if in_tf32 and any(word in op for word in PRODUCTS) else REORDERED_BITS
    return min([own, *(MANTISSA_BITS[dtype] for dtype in dtypes & MANTISSA_BITS.keys())])


def simulating_devices(graph: Snapshot, ranges: Ranges) -> list[torch.device]:
    """In the order in which to try them. A GPU may have too little memory free.

    It gets only graphs that would keep the CPU busy for seconds, and only if no op in them can
    raise there unrehearsed.
    """
    ops, sizes = graph.ops, OptSizes(ranges)
    is_heavy = sum(sizes.bytes_of(node.value) for node in ops) > HEAVY_BYTES
    is_plain = all(node.op.startswith(PLAIN_OPS) for node in ops)
    return [device_of("gpu"), CPU] if is_heavy and is_plain and torch.cuda.is_available() else [CPU]


class Rounding(Bounded):
    """Every value has fp32's range, so nothing overflows. Nodes not in ``bits`` are exact."""

    def __init__(
        self, bits: Mapping[str, int], hash_factor: int = 0, device: torch.device = CPU
    ) -> None:
        super().__init__(device)
        self.bits, self.hash_factor = bits, hash_factor
        self._reader: fx.Node | None = None

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        outer, self._reader = self._reader, node
        try:
            return self._rounded(super().evaluate(node, values))
        finally:
            self._reader = outer

    def read(self, node: Any, values: Values) -> Any:
        return self._rounded(super().read(node, values))

    def _rounded(self, value: Any) -> Any:
        node = self._reader
        if node is None or mutates(node.target) or may_alias(node.target):  # a copy would not do
            return value
        if isinstance(value, tuple | list):
            return [self._rounded(item) for item in value]
        if not (isinstance(value, torch.Tensor) and value.dtype in (torch.float32, *LOW)):
            return value
        if self.is_short_enough(node, value.dtype):
            return value.float()
        return self.shortened(node, value.float())

    def is_short_enough(self, node: fx.Node, dtype: torch.dtype) -> bool:
        """Whether ``shortened`` would change no value of this dtype."""
        return False

    def shortened(self, node: fx.Node, tensor: torch.Tensor) -> torch.Tensor:
        """A value that ``node`` reads or gives."""
        return cut(tensor, self.bits.get(node.name, FP32_BITS), self.hash_factor)


def cut(tensor: torch.Tensor, bits: int, hash_factor: int = 0) -> torch.Tensor:
    """As ``with_bits``, but what is not finite, or would not stay so, is left as it is."""
    if bits >= FP32_BITS:
        return tensor
    rounded = with_bits(tensor, bits, hash_factor)
    return torch.where(tensor.isfinite() & rounded.isfinite(), rounded, tensor)


def with_bits(tensor: torch.Tensor, bits: int, hash_factor: int) -> torch.Tensor:
    """An fp32 tensor, rounded to so many bits of mantissa: to the nearest, or by a hash of each."""
    step, raw = 1 << (FP32_BITS - bits), tensor.view(torch.int32)
    if hash_factor:
        lifted = (raw * hash_factor).bitwise_right_shift_(12).bitwise_and_(step - 1).add_(raw)
    else:
        lifted = raw + step // 2
    return lifted.bitwise_and_(-step).view(torch.float32)
