"""Make every node pure, so that the edges alone say what must run before what."""

from typing import Any

import torch
from torch import fx, ops

from compiler.lowering.passes.remove_mutation.aliases import Aliasing
from compiler.lowering.passes.remove_mutation.branches import hoist_writes
from compiler.lowering.passes.remove_mutation.functional import pure_form, pure_op, resizes
from compiler.lowering.passes.remove_mutation.memory import Memory
from compiler.lowering.passes.remove_mutation.strides import ignore_strides, unstride
from compiler.lowering.passes.remove_mutation.views import IDENTITIES, View
from compiler.lowering.rewriting.building import clone, tensor_fake
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.ops import arguments, base_name, written_by
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten
_METADATA = "t_ transpose_ swapaxes_ swapdims_ squeeze_ unsqueeze_ as_strided_ detach_ resize_"
METADATA_WRITES = [f"aten.{name}" for name in (*_METADATA.split(), "resize_as_")]
"""They change how one tensor sees its memory. Export has its later readers read their result."""


def remove_mutation(program: Program) -> None:
    hoist_writes(program, remove_mutation)
    make_pure(program)
    program.check_writes(list(program.output.kwargs))
    compute_sizes(program)


def make_pure(program: Program) -> None:
    """The pass itself, which leaves symbolic sizes in the arguments of its nodes."""
    program.rewrite(_as_view, *METADATA_WRITES)
    program.rewrite(_as_alias, aten.requires_grad_, aten.set_.source_Tensor)
    program.rewrite(_through_as_strided, aten.as_strided_copy, aten.as_strided_scatter)
    program.rewrite(_through_diagonal, aten.fill_diagonal_)
    if any(written_by(node) or node.target is aten.as_strided.default for node in program.ops):
        _Rewriter(program).run()
    ignore_strides(program)
    for node in program.placeholders:  # loading cannot tell a view from a copy, so it assumes one
        if "weight" in node.meta and node.name not in program.output.kwargs:
            _become(program, node, "get_attr")


def _as_view(program: Program, node: fx.Node) -> fx.Node:
    return program.add(pure_op(node.target), node.args, dict(node.kwargs), fake_of(node))


def _as_alias(program: Program, node: fx.Node) -> fx.Node:
    return program.add(aten.alias.default, (node.all_input_nodes[-1],), {}, fake_of(node))


def _through_as_strided(program: Program, node: fx.Node) -> fx.Node:
    named = arguments(node)
    x, source = named.pop("self"), named.pop("src", None)
    if source is None:
        view = program.add(aten.as_strided.default, (x, *named.values()), {}, fake_of(node))
        return clone(program, view)
    copy = program.add(aten.clone.default, (x,), {}, fake_of(node))
    view = program.add(aten.as_strided.default, (copy, *named.values()), {}, fake_of(source))
    program.add(aten.copy_.default, (view, source), {}, fake_of(source))
    return program.add(aten.alias.default, (copy,), {}, fake_of(node))


def _through_diagonal(program: Program, node: fx.Node) -> fx.Node | None:
    x, value, wrap = arguments(node).values()
    if wrap or fake_of(x).dim() != 2:
        return None
    fake = tensor_fake(program, fake_of(x).dtype, [torch.sym_min(*fake_of(x).shape)])
    diagonal = program.add(aten.diagonal.default, (x,), {}, fake)
    program.add(aten.fill_.Scalar, (diagonal, value), {}, fake)
    return program.add(aten.alias.default, (x,), {}, fake_of(node))


def _become(program: Program, node: fx.Node, kind: str) -> None:
    """Turn a weight into a written buffer, or back."""
    with program.graph.inserting_before(node):
        made = program.graph.create_node(kind, node.name)
    made.name, made.meta = node.name, node.meta
    node.replace_all_uses_with(made)
    program.graph.erase_node(node)


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.program, self.memory, self.aliasing = program, Memory(program), Aliasing(program)
        self.replaced: dict[fx.Node, None] = {}

    def run(self) -> None:
        program = self.program
        for node in (*program.ops, program.output):
            if node not in self.replaced:
                self.memory.refresh(node)
                self._visit(node)
        outside = {s.first: root.value for s, root in self.memory.written.items()}
        outside = {node: value for node, value in outside.items() if node.op != "call_function"}
        updates: dict[str, Any] = {node.name: value for node, value in outside.items()}
        program.output.kwargs = updates | program.output.kwargs
        for node in outside:
            if node.op == "get_attr":
                _become(program, node, "placeholder")
        for node in reversed(self.replaced):
            program.graph.erase_node(node)
        program.sweep()

    def _visit(self, node: fx.Node) -> None:
        if targets := written_by(node):
            with self.program.rewriting(node):
                self._write(node, targets)
        elif is_op(node, aten.as_strided.default) and self._unstride(node):
            return
        elif source := self.aliasing.source(node):
            if base_name(node.target) in IDENTITIES:
                self.memory.identify(node, self.memory.alias(source))
            else:
                self.memory.add_view(View(node, source))

    def _unstride(self, node: fx.Node) -> bool:
        with self.program.rewriting(node):
            if picked := unstride(self.program, self.memory, node):
                self._replace(node, picked)
        return picked is not None

    def _write(self, node: fx.Node, targets: list[fx.Node]) -> None:
        pure = pure_form(self.program, node)
        results = pure.written if pure.results is None else pure.results
        if isinstance(fake_of(node), list | tuple):
            self.replaced[node] = None
            for user in list(node.users):
                self._replace(user, results[user.args[1]])  # type: ignore[index]
        else:
            self._replace(node, results[0] if results else pure.written[0])
        for target, value in zip(targets, pure.written):
            if not resizes(target, value):  # or else it has new memory, which nothing else sees
                self.memory.write(self.memory.alias(target), value)
                self._keep_tracking(target, value)

    def _keep_tracking(self, target: fx.Node, value: fx.Node) -> None:
        """The node's readers read the written tensor, whose elements may overlap."""
        alias = self.memory.alias(target)
        if alias.writes != alias.storage.writes:
            self.memory.identify(value, alias, is_current=False)

    def _replace(self, node: fx.Node, replacement: fx.Node) -> None:
        node.replace_all_uses_with(replacement)
        if fake_of(node) is not None:
            self.program.pass_name(node, replacement)
        self.replaced[node] = None
