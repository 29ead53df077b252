"""Join the bodies of ``no_grad`` and ``autocast`` regions to the graph."""

from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.lowering.rewriting.building import cast
from compiler.lowering.rewriting.inlining import inline
from compiler.program.bodies import bodies_of, new_body
from compiler.program.fakes import value_of
from compiler.program.ops import as_list, written_by
from compiler.program.private_lowering import is_autocast
from compiler.program.program import Body, Program, Replacement, fake_of, is_op, origin_of

AUTOCAST = "higher_order.wrap_with_autocast"
WRAPPERS = ("higher_order.wrap_with_set_grad_enabled", AUTOCAST)
CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
Region = tuple[str, bool] | None
"""The device of the enclosing autocast, and whether that is enabled."""


def inline_wrappers(program: Program) -> None:
    def rule(program: Program, node: fx.Node) -> Replacement:
        results = _Inliner(program).results(node, node.args, None)
        return results[0] if isinstance(fake_of(node), torch.Tensor) else results

    program.rewrite(rule, *WRAPPERS)


class _Inliner:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._casts: dict[tuple[fx.Node, torch.dtype], fx.Node] = {}

    def results(self, wrapper: fx.Node, args: Any, region: Region) -> list[Any]:
        place = next(index for index, argument in enumerate(args) if isinstance(argument, Body))
        inner = (args[0], args[2]) if is_op(wrapper, AUTOCAST) else region
        return self._inlined(args[place].program, args[place + 1 :], inner)

    def _inlined(self, body: Program, operands: Any, inner: Region) -> list[Any]:
        def copy(node: fx.Node, args: Any, kwargs: Any) -> Any:
            if is_op(node, *WRAPPERS):
                results = self.results(node, args, inner)
                return results[0] if isinstance(fake_of(node), torch.Tensor) else results
            if is_op(node, "operator.getitem") and is_op(node.args[0], *WRAPPERS):
                return args[0][args[1]]
            return self._copy(node, args, kwargs, inner)

        return inline(self.program, body, operands, copy)

    def _autocast_body(self, holder: fx.Node, body: Body, region: Region) -> Body:
        """A branch or a loop with the casts that the region around it implied."""
        inputs = {node.name: fake_of(node) for node in body.program.placeholders}

        def fill(program: Program, sources: list[fx.Node]) -> list[Any]:
            return _Inliner(program)._inlined(body.program, sources, region)

        return new_body(self.program, holder, body.snapshot.name, inputs, fill)

    def _copy(self, node: fx.Node, args: Any, kwargs: Any, region: Region) -> fx.Node:
        op: Any = node.target
        if bodies_of(node) and region and region[1]:
            own = partial(self._autocast_body, node, region=region)
            args = tuple(own(x) if isinstance(x, Body) else x for x in args)
        elif written_by(node):
            self._casts.clear()
        elif region and region[1] and (dtype := self._autocast_dtype(node, region[0])):
            args, kwargs = fx.map_arg((args, kwargs), lambda x: self._cast(x, dtype, node))
        made = self.program.graph.create_node("call_function", op, args, dict(kwargs), node.name)
        self.program.adopt(made, fake_of(node))
        self._credit(made, node)
        return made

    def _credit(self, made: fx.Node, node: fx.Node) -> None:
        """A node keeps its own provenance, and also answers to the wrapper's."""
        own, outer = origin_of(node), origin_of(made)
        made.meta["origin"] = outer._replace(
            nodes=(*own.nodes, *outer.nodes),
            ops=(*own.ops, *outer.ops),
            modules=own.modules or outer.modules,
            stack=own.stack or outer.stack,
        )

    def _autocast_dtype(self, node: fx.Node, device: str) -> torch.dtype | None:
        """What autocast cast the inputs to. Export records no such casts, only the result."""
        result = next(filter(_is_castable, as_list(fake_of(node))), None)
        inputs = [fake_of(x) for x in node.all_input_nodes if _is_castable(fake_of(x))]
        if result is None or all(fake.dtype == result.dtype for fake in inputs):
            return None
        return result.dtype if is_autocast(node.target, device) or self._differs(node) else None

    def _differs(self, node: fx.Node) -> bool:
        """Whether the op alone would give another dtype: autocast also reaches inside ops."""
        try:
            alone = self.program.infer(node.target, node.args, dict(node.kwargs))  # type: ignore[arg-type]
        except RuntimeError:
            return True
        return value_of(alone) != value_of(fake_of(node))

    def _cast(self, source: fx.Node, dtype: torch.dtype, reader: fx.Node) -> fx.Node:
        if not _is_castable(fake_of(source)) or fake_of(source).dtype == dtype:
            return source
        if (source, dtype) not in self._casts:
            self._casts[source, dtype] = cast(self.program, source, dtype)
            self._credit(self._casts[source, dtype], reader)
        return self._casts[source, dtype]


def _is_castable(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) and fake.dtype in CASTABLE
