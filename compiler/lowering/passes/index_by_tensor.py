"""In a branch or a loop, or for a branch's test, keep a number that ``item()`` reads as a tensor.

``x[i.item()]`` is how a loop walks a tensor. In the top graph such a number costs one more engine.
In a body it would keep the whole loop in PyTorch.
"""

from typing import Any

import torch
from torch import fx, ops

from compiler.graph.bodies import COND
from compiler.graph.expressions import is_data_dependent
from compiler.lowering.rewriting.asserts import NumberTensors
from compiler.lowering.rewriting.building import arange, cast, expand, reshape, tensor_fake
from compiler.lowering.rewriting.sizes import compute_sizes
from compiler.program.bodies import OpenBody, holders_in
from compiler.program.fakes import value_of
from compiler.program.ops import arguments, base_name
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten
ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge", "remainder")


def index_by_tensor(program: Program) -> None:
    rewriter = _Rewriter(program)
    for holder in holders_in(program):
        if is_op(holder, COND):
            rewriter.test(holder)
    if isinstance(program, OpenBody):
        program.rewrite(rewriter.row, aten.select.int, aten.select_copy.int)
        program.rewrite(rewriter.row_written, aten.select_scatter.default)
        program.rewrite(rewriter.arithmetic, *(f"aten.{name}" for name in ARITHMETIC))
        program.rewrite(rewriter.window, aten.narrow.default, aten.slice.Tensor)
        compute_sizes(program)


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.program = program

    def test(self, cond: fx.Node) -> None:
        with self.program.rewriting(cond):
            if (test := self._tensor(cond.args[0])) is not None:
                cond.update_arg(0, test)
                self.program.sweep()

    def row(self, program: Program, node: fx.Node) -> fx.Node | None:
        x, axis, index = arguments(node).values()
        if (places := self._tensor(index)) is None:
            return None
        rows = self._read(x, axis, reshape(program, places, [1]))
        return reshape(program, rows, fake_of(node).shape)

    def row_written(self, program: Program, node: fx.Node) -> fx.Node | None:
        x, source, axis, index = arguments(node).values()
        if (places := self._tensor(index)) is None:
            return None
        whole = fake_of(x)
        axis %= whole.dim()
        before, after = whole.shape[:axis], whole.shape[axis + 1 :]
        row = expand(program, cast(program, source, whole.dtype), [*before, *after])
        indices = [*[None] * axis, reshape(program, places, [1])]
        rows = reshape(program, row, [*before, 1, *after])
        return program.add(aten.index_put.default, (x, indices, rows), {}, fake_of(node))

    def window(self, program: Program, node: fx.Node) -> fx.Node | None:
        """Only where export knows the length, and so that the window lies within the tensor."""
        named = arguments(node)
        if any(map(is_data_dependent, value_of(fake_of(node)).expressions())):
            return None
        if named.get("step", 1) != 1 or (start := self._tensor(named["start"])) is None:
            return None
        offsets = arange(program, fake_of(node).shape[named["dim"]])
        return self._read(
            named["self"], named["dim"], program.call(aten.add.Tensor, offsets, start)
        )

    def arithmetic(self, program: Program, node: fx.Node) -> fx.Node | None:
        if len(node.args) != 2 or node.kwargs or (number := self._tensor(node.args[1])) is None:
            return None
        made = program.call(getattr(aten, base_name(node.target)).Tensor, node.args[0], number)
        is_alike = value_of(fake_of(made)) == value_of(fake_of(node))
        return made if is_alike else None

    def _read(self, x: fx.Node, axis: int, places: fx.Node) -> fx.Node:
        shape = list(fake_of(x).shape)
        axis %= len(shape)
        shape[axis] = fake_of(places).shape[0]
        fake = tensor_fake(self.program, fake_of(x).dtype, shape)
        return self.program.add(aten.index.Tensor, (x, [*[None] * axis, places]), {}, fake)

    def _tensor(self, number: Any) -> fx.Node | None:
        """None for anything but a number that comes from ``item()`` by plain arithmetic."""
        is_number = isinstance(number, fx.Node) and not isinstance(fake_of(number), torch.Tensor)
        tensors = NumberTensors(self.program)
        return tensors.of(number) if is_number and tensors.can_give(number) else None
