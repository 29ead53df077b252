"""Tensors whose content is known before any run: constants, and those made of dynamic sizes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx

from compiler.lowering.passes.decompose.tracing import depends_on_data
from compiler.lowering.rewriting.constants import ConstantFolder, is_foldable
from compiler.program.ops import arguments, base_name
from compiler.program.program import fake_of, weight_of

SAME_VALUES = ("to", "_to_copy", "detach", "alias", "clone", "lift_fresh_copy")
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}
MOST_SIZES = 64


class KnownValues:
    """Is shown each node in execution order, and can then say what some of them hold."""

    def __init__(self) -> None:
        self._folder = ConstantFolder()
        self._constant: set[fx.Node] = set()

    def learn(self, node: fx.Node) -> None:
        if all(map(self.is_constant, node.all_input_nodes)) and is_foldable(node):
            self._constant.add(node)
            self._folder.add(node)

    def is_constant(self, node: fx.Node) -> bool:
        return node in self._constant or node.op == "get_attr"

    def tensor(self, node: fx.Node) -> torch.Tensor:
        """The content of a constant."""
        return (weight_of(node) or self._folder.weight(node)).tensor()

    def number(self, node: fx.Node) -> Any:
        """The only element of a tensor, which may be symbolic. None if it depends on data."""
        if self.is_constant(node):
            return self.tensor(node).item()
        try:
            return np.asarray(self._sizes(node)).item()
        except LookupError:
            return None

    def _sizes(self, argument: Any) -> Any:
        """Integers, as an array of Python's objects. Raises LookupError if they are not known."""
        fake = fake_of(argument)
        if isinstance(fake, int | torch.SymInt) and not depends_on_data(fake):
            return _array(fake)
        if not isinstance(fake, torch.Tensor) or fake.dtype not in (torch.int32, torch.int64):
            raise LookupError(argument)
        if not self.is_constant(argument):
            return _array(self._computed(argument))
        if fake.numel() > MOST_SIZES:
            raise LookupError(argument)
        return np.array(self.tensor(argument).tolist(), dtype=object)

    def _computed(self, node: fx.Node) -> Any:
        if node.op != "call_function":
            raise LookupError(node)
        if node.target is operator.getitem:
            return self._unbound(node.all_input_nodes[0], node.args[1])
        name, given = base_name(node.target), arguments(node)
        if name in (*SAME_VALUES, "scalar_tensor"):
            return self._sizes(node.args[0])
        if name == "div" and given.get("rounding_mode") == "floor":
            name = "floor_divide"
        if name in ARITHMETIC and given.get("alpha", 1) == 1:
            return ARITHMETIC[name](self._sizes(given["self"]), self._sizes(given["other"]))
        if name == "stack":
            return np.stack([self._sizes(part) for part in given["tensors"]], given["dim"])
        if name == "select" and isinstance(given["index"], int):
            return self._sizes(given["self"]).take(given["index"], given["dim"])
        if name in ("prod", "sum") and not isinstance(given.get("dim"), list):
            return getattr(self._sizes(given["self"]), name)(given.get("dim"))
        raise LookupError(node)

    def _unbound(self, whole: fx.Node, index: Any) -> Any:
        if whole.op != "call_function" or base_name(whole.target) != "unbind":
            raise LookupError(whole)
        given = arguments(whole)
        return self._sizes(given["self"]).take(index, given["dim"])


def _array(value: Any) -> Any:
    """numpy would make a plain int of a symbolic one."""
    if isinstance(value, np.ndarray):
        return value
    array = np.empty((), dtype=object)
    array[()] = value
    return array
