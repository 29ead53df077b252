"""A graph of one sample, rewritten for a batch of them along a new first axis."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx, ops

from compiler.graph.snapshot import short_op
from compiler.lowering.passes.decompose.tracing import Untraceable, trace
from compiler.lowering.rewriting.building import tensor_fake
from compiler.lowering.rewriting.inlining import inline
from compiler.lowering.rewriting.noops import CASTS
from compiler.lowering.rewriting.sizes import SYMBOLIC
from compiler.program.bodies import bodies_of
from compiler.program.fakes import value_of
from compiler.program.ops import as_list, base_name, draws_numbers, op_name
from compiler.program.program import Program, fake_of, is_op, origin_of

aten = ops.aten
MAX_STEPS = 64
"""For an op with no rule, ``torch.vmap`` runs each sample alone. A loop does that better."""
ON_LAST_AXES = (aten.linear.default, aten.layer_norm.default, aten.rms_norm.default)
"""They take any leading axes as they are, and so stay whole."""
AS_RESHAPE: dict[Any, Any] = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
}
"""The strides that a traced view relied on are not those of the real tensor."""


class Batched(NamedTuple):
    graph: Program
    has_axis: list[bool]
    """For each result. One that depends on no sample has none."""


def batched(body: Program, has_axis: Sequence[bool], size: Any, randomness: str) -> Batched:
    """``has_axis`` tells which inputs get the axis. Raises ``Untraceable``."""
    batcher = _Batcher(Program(body.fakes), size, randomness)
    inputs = [batcher.input(*pair) for pair in zip(body.placeholders, has_axis, strict=True)]
    results = inline(batcher.program, body, inputs, batcher.copy)
    batcher.program.graph.create_node("output", "output", tuple(results))
    return Batched(batcher.program, [result in batcher.mapped for result in results])


class _Batcher:
    def __init__(self, program: Program, size: Any, randomness: str) -> None:
        self.program, self.size, self.randomness = program, size, randomness
        self.mapped: set[fx.Node] = set()

    def input(self, source: fx.Node, has_axis: bool) -> fx.Node:
        node = self.program.graph.placeholder(source.name)
        node.meta["val"] = self._with_axis(fake_of(source)) if has_axis else fake_of(source)
        self.mapped.update([node] if has_axis else [])
        return node

    def copy(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if isinstance(args[0] if args else None, list) and node.target is operator.getitem:
            return args[0][args[1]]
        sources: list[fx.Node] = []
        fx.map_arg((args, kwargs), sources.append)
        mapped = [source for source in sources if source in self.mapped]
        if not mapped and not draws_numbers(node):
            return self._add(node, node.target, args, kwargs, fake_of(node), node.name)
        if is_op(node, aten._assert_tensor_metadata):
            return None
        if is_op(node, aten.sym_size.int):
            axis = args[1] % fake_of(node.args[0]).dim() + 1
            return self._add(node, node.target, (args[0], axis), {}, fake_of(node), node.name)
        if node.target in ON_LAST_AXES and mapped == [args[0]]:
            fake = self._with_axis(fake_of(node))
            self.mapped.add(made := self._add(node, node.target, args, kwargs, fake, node.name))
            return made
        return self._traced(node, args, kwargs)

    def _traced(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """What ``torch.vmap`` itself makes of the op."""
        if bodies_of(node) or not any(map(torch.is_tensor, as_list(fake_of(node)))):
            raise Untraceable(f"{node.name} ({op_name(node.target)}) has no form for a batch")
        sources: dict[fx.Node, None] = {}
        fx.map_arg((args, kwargs), sources.setdefault)
        recipe = self._recipe(node, list(sources), (args, kwargs))
        made: list[fx.Node] = []

        def copy(step: fx.Node, given: Any, named: Any) -> fx.Node:
            given, named = fx.node.map_aggregate((given, named), self._own_size)
            op = AS_RESHAPE.get(step.target, step.target)
            if base_name(op) in CASTS and not isinstance(given[0], fx.Node):  # torch wraps numbers
                op, given = aten.scalar_tensor.default, given[:1]
                named = {"dtype": fake_of(step).dtype}
            name = f"{node.name}_{short_op(op_name(op))}"
            made.append(self._add(node, op, given, dict(named), self._own(fake_of(step)), name))
            return made[-1]

        results = inline(self.program, recipe, list(sources), copy)
        self.mapped.update(results)
        if isinstance(fake_of(node), tuple | list):
            return results
        if results[0] in made:
            results[0].name = node.name
        return results[0]

    def _recipe(self, node: fx.Node, sources: list[fx.Node], call: Any) -> Program:
        fakes = self.program.fakes.fresh()  # so that what torch assumes of a size stays there
        in_dims = [0 if source in self.mapped else None for source in sources]

        def for_one(_: torch.Tensor, *values: Any) -> Any:
            args, kwargs = fx.map_arg(call, dict(zip(sources, values)).__getitem__)
            return node.target(*args, **kwargs)  # type: ignore[operator]

        def for_all(*values: Any) -> Any:
            samples = torch.empty(fakes.fake(value_of(self.size)))
            return torch.vmap(for_one, (0, *in_dims), 0, self.randomness)(samples, *values)

        stand_in = self.program.graph.create_node("call_function", node.target, tuple(sources))
        try:
            recipe = trace(for_all, stand_in, fakes)
        except Exception as error:  # torch refuses an op with errors of every kind
            raise Untraceable(f"torch cannot batch {node.name}") from error
        finally:
            self.program.graph.erase_node(stand_in)
        recipe.sweep()
        if len(recipe.ops) > MAX_STEPS:
            raise Untraceable(f"torch would run {node.name} once for each sample")
        return recipe

    def _add(self, source: fx.Node, op: Any, args: Any, kwargs: Any, fake: Any, name: str) -> Any:
        node = self.program.graph.create_node("call_function", op, name=name)
        node.args, node.kwargs = tuple(args), kwargs
        node.meta.update(val=fake, origin=origin_of(source))
        return node

    def _with_axis(self, fake: torch.Tensor) -> Any:
        return tensor_fake(self.program, fake.dtype, [self.size, *fake.shape])

    def _own(self, fake: Any) -> Any:
        return self.program.fakes.fake(value_of(fake))

    def _own_size(self, argument: Any) -> Any:
        return self._own(argument) if isinstance(argument, SYMBOLIC) else argument


def joined(program: Program, graph: Program, operands: Sequence[Any]) -> list[Any]:
    """The results of ``graph``, copied into ``program``. Its nodes keep their provenance."""

    def copy(node: fx.Node, args: Any, kwargs: Any) -> fx.Node:
        made = program.graph.create_node("call_function", node.target, name=node.name)
        made.args, made.kwargs = tuple(args), kwargs
        program.adopt(made, fake_of(node))
        own, outer = origin_of(node), origin_of(made)
        made.meta["origin"] = own._replace(
            nodes=(*own.nodes, *outer.nodes), ops=(*own.ops, *outer.ops), made_by=outer.made_by
        )
        return made

    return inline(program, graph, operands, copy)
