"""Scatters that write to one place twice. On the CPU the last write stays; on a GPU, any may."""

from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.program.choices import base_op
from compiler.program.interpret import Interpreter, Values
from compiler.program.ops import arguments, op_name

SCATTERS = {
    "index_put": "values",
    "_unsafe_index_put": "values",
    "index_copy": "source",
    "scatter": "src",
}
"""The argument that holds what each one writes."""


class NoOneAnswer(CheckFailed):
    """On these inputs, two right engines could differ by more than rounding."""


class WritingOnce(Interpreter):
    """Gives up at a node that writes to one place twice."""

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        result = super().evaluate(node, values)
        written = SCATTERS.get(base_op(op_name(node.target)))
        if written and self._writes_twice(node, values, written):
            raise NoOneAnswer(f"{node.name} writes to one place twice")
        return result

    def _writes_twice(self, node: fx.Node, values: Values, written: str) -> bool:
        given = arguments(node)
        if given.get("accumulate") or given.get("reduce") or written not in given:
            return False
        bound: Any = fx.node.map_arg(given, lambda source: self.read(source, values))
        base, source = bound["self"], bound[written]
        if source.numel() <= 1:
            return False
        counts = torch.zeros(base.shape, device=self.device)
        ones = torch.ones(source.shape, device=self.device)
        if written == "values":
            torch.ops.aten.index_put_(counts, bound["indices"], ones, accumulate=True)
        else:
            add = counts.index_add_ if written == "source" else counts.scatter_add_
            add(bound["dim"], bound["index"], ones)
        return bool((counts > 1).any())
