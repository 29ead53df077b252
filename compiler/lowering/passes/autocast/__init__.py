"""Put each floating-point node in low precision, unless a rule keeps it in fp32."""

import operator
from typing import Any

import torch
from torch import fx

from compiler.graph.origin import AUTOCAST
from compiler.lowering.passes.autocast.limits import Limits, takes_any_precision
from compiler.lowering.passes.autocast.over_range import RangeRules
from compiler.lowering.passes.autocast.precisions import PRECISIONS, float_dtypes, short_name
from compiler.lowering.passes.autocast.rules import Rules
from compiler.lowering.passes.quantization.precision import (
    dequantize_in_readers_precision,
    multiplies_levels,
)
from compiler.program.ops import arguments, set_argument
from compiler.program.program import Program, fake_of, origin_of, producer_of, weight_of
from compiler.program.quantized_ops import DEQUANTIZE, QUANTIZE
from compiler.program.weights import Weight


def autocast(program: Program) -> None:
    low = PRECISIONS[program.settings.precision]
    if low == torch.float32:
        return
    ops, limits, rules = program.ops, Limits(program, low), Rules(program)
    over_range = RangeRules(program, rules.peak)
    # Every choice is made first, while each node still has the dtypes that the model gave it.
    choices = {node: _choose(node, limits, rules, over_range) for node in ops}
    caster = _Caster(program)
    for node in ops:
        dtype, note = choices[producer_of(node)]
        caster.convert(node, dtype)
        if note and float_dtypes(node, with_inputs=node.target is not operator.getitem):
            node.meta["note"] = note
    caster.feed(program.output, None)
    caster.drop_unread_weights()
    dequantize_in_readers_precision(program)


def _choose(
    node: fx.Node, limits: Limits, rules: Rules, over_range: RangeRules
) -> tuple[torch.dtype | None, str]:
    """The node's precision, or None to leave it as it is; and the note that says why."""
    dtypes = float_dtypes(node)
    if not dtypes or node.target in (operator.getitem, QUANTIZE, DEQUANTIZE):
        return None, ""
    if cause := limits.why_untouched(node, dtypes):
        return None, f"{short_name(dtypes[0])}: {cause}"
    if (
        cause := rules.why_fp32(node)
        or over_range.why_fp32(node)
        or limits.why_not_low(node, dtypes[0])
    ):
        return torch.float32, f"fp32: {cause}"
    if limits.low == torch.float16 and multiplies_levels(node):
        return torch.float32, "fp32: it multiplies levels, whose sums would overflow fp16"
    return limits.low, short_name(limits.low)


class _Caster:
    """Changes nodes' dtypes in place, with one cast for each tensor and dtype."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.original = {
            node: fake.dtype
            for node in program.graph.nodes
            if isinstance(fake := node.meta.get("val"), torch.Tensor) and fake.is_floating_point()
        }
        self.casts: dict[tuple[fx.Node, torch.dtype], fx.Node] = {}
        self.fakes: dict[tuple[int, torch.dtype], tuple[Any, Any]] = {}

    def convert(self, node: fx.Node, dtype: torch.dtype | None) -> None:
        if node.target is not operator.getitem and not takes_any_precision(node):
            self.feed(node, dtype)
        if dtype is None or not set(float_dtypes(node, with_inputs=False)) - {dtype}:
            return
        named = arguments(node)
        has_operand = any(float_dtypes(n, with_inputs=False) for n in node.all_input_nodes)
        if "dtype" in named and (named["dtype"] is not None or not has_operand):
            set_argument(node, "dtype", dtype)
        node.meta["val"] = self._retyped(fake_of(node), dtype)

    def feed(self, user: fx.Node, dtype: torch.dtype | None) -> None:
        """Give ``user`` its floating-point inputs in ``dtype``, or else as the model had them."""
        for source in user.all_input_nodes:
            if source in self.original:
                wanted = dtype or self.original[source]
                if fake_of(source).dtype != wanted:
                    if (source, wanted) not in self.casts:
                        self.casts[source, wanted] = self._cast(source, wanted, user)
                    user.replace_input_with(source, self.casts[source, wanted])

    def drop_unread_weights(self) -> None:
        for source in dict.fromkeys(source for source, _ in self.casts):
            if weight_of(source) and not source.users:
                self.program.graph.erase_node(source)

    def _cast(self, source: fx.Node, dtype: torch.dtype, user: fx.Node) -> fx.Node:
        graph, name = self.program.graph, f"{source.name}_{short_name(dtype)}"
        with graph.inserting_before(user):
            if weight := weight_of(source):
                cast, served = graph.create_node("get_attr", "constant", name=name), source
                cast.meta["weight"] = Weight(dtype, weight.shape, lambda: weight.tensor().to(dtype))
            else:
                op, served = torch.ops.aten._to_copy.default, user
                cast = graph.create_node("call_function", op, (source,), {"dtype": dtype}, name)
                cast.meta["note"] = f"{short_name(dtype)}: cast for {user.name}"
        # With no exported ops, a cast is not mistaken for the op that it serves.
        origin = origin_of(source if served.op == "output" else served)
        cast.meta["origin"] = origin._replace(ops=(), made_by=AUTOCAST)
        cast.meta["val"] = self._retyped(fake_of(source), dtype)
        return cast

    def _retyped(self, fake: Any, dtype: torch.dtype) -> Any:
        if isinstance(fake, tuple | list):
            return tuple(self._retyped(item, dtype) for item in fake)
        if not (isinstance(fake, torch.Tensor) and fake.is_floating_point()):
            return fake
        key = (id(fake), dtype)  # the entry holds the fake, so that no other takes its id
        if key not in self.fakes:
            self.fakes[key] = fake, self.program.fakes.retyped(fake, dtype)
        return self.fakes[key][1]
