"""The nodes whose precision cannot be changed or lowered, whatever the user's rules say."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import fx

from compiler.convert.registry import converter_for
from compiler.graph.snapshot import Node, short_op
from compiler.lowering.passes.autocast.floors import floored_nodes
from compiler.lowering.passes.autocast.precisions import float_dtypes, short_name, tensors_in
from compiler.lowering.passes.clamp_fp16 import CLAMPS
from compiler.lowering.passes.quantization.precision import scale_computations
from compiler.lowering.rewriting.asserts import read_only_by_asserts
from compiler.lowering.rewriting.carried import kept_in_body
from compiler.lowering.rewriting.fp32_only import why_only_fp32
from compiler.program.cache_update import UPDATE_CACHE
from compiler.program.ops import (
    OnCopies,
    arguments,
    base_name,
    draws_numbers,
    holds_bodies,
    is_pointwise,
    is_quantization,
    may_alias,
    op_name,
    written_by,
)
from compiler.program.private import Parameter, parameters
from compiler.program.program import Program, fake_of, is_op, origin_of

CASTS = ("aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten._to_copy.default")
SIZES = ("aten.sym_size.int", "aten.sym_numel.default")
READS_MEMORY = ("as_strided", "as_strided_copy", "as_strided_scatter")
NUMBER_TYPES = ("Tensor", "number", "float")
KNOWN_IN_LOW_PRECISION = frozenset(
    {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "embedding", "convolution"}
    | {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
    | {"scaled_dot_product_attention", *map(short_op, CLAMPS)}
)
"""Not tried: they are slow on a CPU or, for clamps, get their bounds from a later pass."""


class Limits:
    def __init__(self, program: Program, low: torch.dtype) -> None:
        self.program, self.low = program, low
        self._in_region = set(_autocast_regions(program.exported_ops))
        self._shared_memory = _shared_memory(program)
        self._only_asserted = read_only_by_asserts(program)
        self._in_body = kept_in_body(program)
        self._smallest = torch.finfo(low).smallest_normal * torch.finfo(low).eps
        self._floored = floored_nodes(program, self._smallest)
        self._scales = scale_computations(program)
        self._tried: dict[tuple[Any, ...], str] = {}

    def why_untouched(self, node: fx.Node, dtypes: list[torch.dtype]) -> str:
        """Why the node keeps the dtypes that the model gave it; empty if it need not."""
        op = op_name(node.target)
        if not self._in_region.isdisjoint(origin_of(node).nodes[:1]):  # the rest are its wrapper's
            return "as the model's torch.autocast region has it"
        if node in self._only_asserted:
            return "only an assert reads it, which rounding could make fail"
        if holds_bodies(node):
            return "the graphs that it holds take and give the model's own dtypes"
        if node.target is UPDATE_CACHE:
            return "it writes over a cache, which keeps its dtype"
        if node in self._in_body:
            return self._in_body[node]
        if node in self._scales:
            return "it works out a scale for quantizing"
        if is_quantization(op):
            return "rounding its operands could tip a level"
        if not op.startswith(("aten.", "trtviz.")):
            return "a custom op gets the dtypes that it was exported with"
        if isinstance(node.target, OnCopies):
            return "it updates tensors that keep their dtypes"
        if not self._shared_memory.isdisjoint((node, *node.all_input_nodes)):
            return "a cast would cut it off from memory that is written or read in place"
        return self._own_dtypes(node, dtypes)

    def why_not_low(self, node: fx.Node, own: torch.dtype) -> str:
        """Why PyTorch, which any node may fall back to, could not run it in low precision."""
        if own == self.low:
            return ""
        if cause := why_only_fp32(node):
            return cause
        if (number := next(self._unfit_numbers(node), None)) is not None:
            return f"its argument {number:.3g} is outside the range of {short_name(self.low)}"
        if number := self._floored.get(node):
            return f"it relies on an epsilon of {number:.3g}, which is 0 in {short_name(self.low)}"
        if short_op(op_name(node.target)) in KNOWN_IN_LOW_PRECISION or _is_view(node):
            return ""
        if base_name(node.target) and not (is_pointwise(node.target) or converter_for(node.target)):
            return f"it runs in PyTorch, whose GPU kernel may not take {short_name(self.low)}"
        key = (node.target, *(getattr(fake_of(n), "dtype", None) for n in node.all_input_nodes))
        if key not in self._tried:
            self._tried[key] = self._try(node)
        return self._tried[key]

    def _own_dtypes(self, node: fx.Node, dtypes: list[torch.dtype]) -> str:
        if is_op(node, "aten.view.dtype", "aten.view_copy.dtype"):
            return "it reinterprets bits"
        if len(dtypes) > 1 or dtypes[0] not in (torch.float32, self.low):
            return "the model's own cast" if is_op(node, *CASTS) else "as the model wrote it"
        if draws_numbers(node):
            return "random numbers depend on the precision that they are drawn in"
        if fake_of(node) is None:
            return "as the model wrote it"
        has_operand = any(float_dtypes(source, False) for source in node.all_input_nodes)
        return "" if has_operand or "dtype" in arguments(node) else "PyTorch's default dtype"

    def _unfit_numbers(self, node: fx.Node) -> Iterator[float]:
        largest, is_norm = torch.finfo(self.low).max, "norm" in op_name(node.target)
        for parameter, value in zip(parameters(node.target) or (), arguments(node).values()):
            if not isinstance(value, int | float) or not _is_operand(parameter, is_norm):
                continue
            too_large = largest < abs(value) < math.inf and not self._is_clamped_later(node)
            if too_large or 0 < abs(value) < self._smallest:
                yield value

    def _is_clamped_later(self, node: fx.Node) -> bool:
        skipped = (name.lower().replace("-", "_") for name in self.program.settings.skip_passes)
        return self.low == torch.float16 and is_op(node, *CLAMPS) and "clamp_fp16" not in skipped

    def _try(self, node: fx.Node) -> str:
        """Run the op once on the CPU, since no schema tells which dtypes it takes and gives."""
        name, values = short_name(self.low), {n: self._sample(n) for n in node.all_input_nodes}
        named = {
            key: self.low if key == "dtype" and float_dtypes(node, False) else value
            for key, value in fx.map_arg(arguments(node), values.__getitem__).items()
        }
        positional = [named.pop(key) for key in list(named)[: len(node.args)]]
        keywords = {key: named[key] for key in named if key in node.kwargs or key == "dtype"}
        try:
            with warnings.catch_warnings(action="ignore"):
                results = node.target(*positional, **keywords)  # type: ignore[operator]
        except Exception:
            return f"PyTorch cannot run {op_name(node.target)} in {name} on the CPU"
        others = {t.dtype for t in tensors_in(results) if t.is_floating_point()} - {self.low}
        return f"{op_name(node.target)} does not give {name} results" if others else ""

    def _sample(self, source: fx.Node) -> Any:
        fake, example = fake_of(source), self.program.fakes.example
        if not isinstance(fake, torch.Tensor):
            return example(fake)
        shape = tuple(map(example, fake.shape))
        if fake.is_floating_point():
            return torch.full(shape, 0.5, dtype=self.low)
        return torch.zeros(shape, dtype=fake.dtype)  # valid as indices


def takes_any_precision(node: fx.Node) -> bool:
    """Whether the result is the same whichever precision the input is held in."""
    op = op_name(node.target)
    return op in SIZES or (op in CASTS and arguments(node)["dtype"] is not None)


def _is_operand(parameter: Parameter, is_norm: bool) -> bool:
    """A size is none, and neither is the eps of a norm, which is added in fp32."""
    is_norms_eps = is_norm and parameter.name == "eps"
    return not is_norms_eps and any(kind in parameter.type for kind in NUMBER_TYPES)


def _is_view(node: fx.Node) -> bool:
    return may_alias(node.target) and not is_op(node, *CASTS)


def _autocast_regions(nodes: Iterable[Node], inside: bool = False) -> Iterator[str]:
    """The names of the exported nodes that the model put under ``torch.autocast``."""
    for node in nodes:
        if inside:
            yield node.name
        if node.holds_bodies:
            for body in node.bodies:
                yield from _autocast_regions(body.ops, inside or node.op.endswith("autocast"))


def _shared_memory(program: Program) -> set[fx.Node]:
    """The tensors that are written in place or read by their strides, and all their views."""
    pending = [tensor for node in program.ops for tensor in written_by(node)]
    pending += [node for node in program.ops if short_op(op_name(node.target)) in READS_MEMORY]
    found: set[fx.Node] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes[:1] if may_alias(node.target) else []
            pending += [u for u in node.users if may_alias(u.target) and u.args[0] is node]
    return found
