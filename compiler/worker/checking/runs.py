"""A block in PyTorch: exactly, and as a right engine might round it."""

from typing import Any

import torch
from torch import fx, ops

from compiler.program.cache_update import UPDATE_CACHE
from compiler.program.choices import RANKINGS, base_op
from compiler.program.fakes import dtype_name
from compiler.program.interpret import Interpreter, Values
from compiler.program.ops import arguments, op_name
from compiler.program.program import Program
from compiler.program.repeated_writes import NoOneAnswer, WritingOnce
from compiler.worker.verifying.rounding import (
    HASH_FACTORS,
    LOW,
    MANTISSA_BITS,
    Rounding,
    bits_of,
    with_bits,
)

MAX_REPEATED_STEPS = 200_000
"""On made-up values, a loop that depends on the data may never end."""
LARGE = 2.0**15
UNSET = ("empty", "new_empty")
WEIGHT_POSITIONS = {ops.aten.linear.default: 1, ops.aten.embedding.default: 0}
"""The operands that stay in their own dtype. In fp32, a copy would cost more than the op."""
SLICE_ELEMENTS = 1 << 22


class ExactRun(WritingOnce, Rounding):
    """In fp32, whatever the nodes' dtypes are, which also suits a CPU."""

    def __init__(self, block: Program, device: torch.device) -> None:
        Rounding.__init__(self, {}, device=device)
        self._steps_left = len(block.ops) + MAX_REPEATED_STEPS

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise NoOneAnswer("a loop does not end")
        if node.target is UPDATE_CACHE:
            return self._updated_cache(node, values)
        op = base_op(op_name(node.target))
        if "embedding_bag" in op and arguments(node).get("include_last_offset"):
            values = values | self._up_to_last_offset(node, values)
        result = super().evaluate(node, values)
        return torch.zeros_like(result) if op.startswith(UNSET) else result

    def read(self, node: Any, values: Values) -> Any:
        if node.op != "get_attr":
            return super().read(node, values)
        # Rounding weights would take most of the time. Rounding each result makes up for it.
        weight = node.meta["weight"].tensor().to(self.device)
        is_widened = weight.dtype in LOW and not _takes_as_stored(self._reader, node)
        return weight.float() if is_widened else weight

    def function_of(self, node: fx.Node) -> Any:
        return _linear if node.target is ops.aten.linear.default else super().function_of(node)

    def _updated_cache(self, node: fx.Node, values: Values) -> Any:
        """In the cache's own dtype. It only moves values, and whatever reads them rounds them."""
        operands: Any = node.args
        cache, _, source = operands
        if not (cache in values and source in values):
            return super().evaluate(node, values)
        stored = values[source].to(values[cache].dtype)
        return Interpreter().evaluate(node, values | {source: stored})

    def _up_to_last_offset(self, node: fx.Node, values: Values) -> Values:
        """A made-up last offset is not the count of indices, and torch's kernels then disagree."""
        given = arguments(node)
        end = int(self.read(given["offsets"], values)[-1])
        listed = (given["indices"], given["per_sample_weights"])
        return {source: values[source][:end] for source in listed if source in values}


class RoundedRun(ExactRun):
    """Each value goes up or down to its node's precision, by chance, and ties go the other way.

    The chance is a hash of the value, so equal values stay equal, and exact ones stay exact.
    """

    def __init__(self, block: Program, device: torch.device, variant: int, fewer_bits: int) -> None:
        super().__init__(block, device)
        self.hash_factor, self._fewer_bits = HASH_FACTORS[variant], fewer_bits

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        op = base_op(op_name(node.target))
        gives_positions = op.startswith("arg") or _stored(node).value.kind == "tuple"
        if op in RANKINGS and gives_positions and not arguments(node).get("stable"):
            return self._ranked_backwards(node, values)
        return super().evaluate(node, values)

    def is_short_enough(self, node: fx.Node, dtype: torch.dtype) -> bool:
        dtypes = _dtypes_at(node)
        is_sole_low_dtype = dtypes & MANTISSA_BITS.keys() == {dtype_name(dtype)}
        return is_sole_low_dtype and not self._fewer_bits

    def shortened(self, node: fx.Node, tensor: torch.Tensor) -> torch.Tensor:
        dtypes = _dtypes_at(node)
        bits = bits_of(_stored(node).short_op, dtypes, in_tf32=True) - self._fewer_bits
        rounded = with_bits(tensor, bits, self.hash_factor)
        # Masks are filled with the largest number there is, which must not round to inf.
        rounded = torch.where(tensor.abs() < LARGE, rounded, tensor)
        is_half = "float16" in dtypes and "float32" not in dtypes
        return rounded.half().float() if is_half else rounded  # fp16 overflows, and underflows

    def _ranked_backwards(self, node: fx.Node, values: Values) -> Any:
        source: Any = node.args[0]
        scores, axis = self.read(source, values), arguments(node).get("dim")
        axes = list(range(scores.dim())) if axis is None else [axis]
        last = (scores.numel() if axis is None or not scores.dim() else scores.size(axis)) - 1
        result = super().evaluate(node, values | {source: scores.flip(axes)})
        return last - result if isinstance(result, torch.Tensor) else (result[0], last - result[1])


def _takes_as_stored(reader: fx.Node | None, weight: fx.Node) -> bool:
    if reader is None or reader.target not in WEIGHT_POSITIONS:
        return False
    positions = [at for at, operand in enumerate(reader.args) if operand is weight]
    return positions == [WEIGHT_POSITIONS[reader.target]]


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    """Widens the weight some rows at a time."""
    if weight.dtype not in LOW:
        return ops.aten.linear(x, weight, bias)
    if weight.dim() != 2 or weight.numel() <= SLICE_ELEMENTS:
        return ops.aten.linear(x, weight.float(), bias)
    slices = weight.split(max(1, SLICE_ELEMENTS // weight.shape[1]))
    product = torch.cat([ops.aten.linear(x, rows.float()) for rows in slices], -1)
    return product if bias is None else product + bias


def _stored(node: fx.Node) -> Any:
    return node.meta["stored"]


def _dtypes_at(node: fx.Node) -> set[str]:
    records = (_stored(source) for source in (node, *node.all_input_nodes))
    return {part.dtype for record in records for part in record.value.parts()}
