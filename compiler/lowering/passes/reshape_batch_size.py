"""In ``x.reshape(y.size(0), ...)``, take the size from ``x`` if it is the same for every input.

The reshape then no longer needs ``y``, which may be far away, in another block.
"""

from typing import Any

from torch import fx, ops

from compiler.program.private import same_size
from compiler.program.program import Program, fake_of, is_op

aten = ops.aten


def reshape_batch_size(program: Program) -> None:
    sizes: dict[fx.Node, fx.Node] = {}

    def with_own_size(program: Program, node: fx.Node) -> fx.Node | None:
        args: Any = node.args
        x, shape = args
        if not shape or not _is_batch_size_of_another(shape[0], x):
            return None
        if x not in sizes:
            sizes[x] = program.add(aten.sym_size.int, (x, 0), {}, fake_of(shape[0]))
        node.update_arg(1, [sizes[x], *shape[1:]])
        if not shape[0].users:
            program.graph.erase_node(shape[0])
        return node

    program.rewrite(with_own_size, aten.reshape.default)


def _is_batch_size_of_another(size: Any, x: fx.Node) -> bool:
    if not is_op(size, aten.sym_size.int) or size.args[0] is x or not fake_of(x).dim():
        return False
    return same_size(fake_of(size), fake_of(x).shape[0])
