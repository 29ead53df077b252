"""The table of rules that rewrite a complex op, and the view of a node that they are given."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import fx

from compiler.lowering.passes.pair_complex.parts import ABSENT, PART_DTYPES, Pair, Real, nodes_of
from compiler.lowering.rewriting.building import tensor_fake
from compiler.program.ops import arguments, as_list, base_name
from compiler.program.private import parameters
from compiler.program.program import Program, fake_of


class Unpairable(Exception):
    """Raised by a rule that cannot take a node's arguments. The message tells the user why."""


class Call:
    """A node that reads or gives complex tensors. ``call[name]`` is an argument as it stands."""

    def __init__(self, program: Program, node: fx.Node, pairs: Mapping[fx.Node, Pair]) -> None:
        self.program, self.node, self._pairs = program, node, pairs
        self.name, self.given, self.result = base_name(node.target), arguments(node), fake_of(node)
        fakes = [fake for x in (node, *node.all_input_nodes) for fake in as_list(fake_of(x))]
        dtypes = (getattr(fake, "dtype", None) for fake in fakes)
        self.dtype = next((PART_DTYPES[d] for d in dtypes if d in PART_DTYPES), torch.float32)
        """That of the parts."""

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def operand(self, index: int) -> Pair:
        return self.pair(list(self.given.values())[index])

    def pair(self, argument: Any) -> Pair:
        """Any tensor or number, as parts in the dtype of the computation."""
        if isinstance(argument, complex):
            return Pair(argument.real, argument.imag)
        if not isinstance(argument, fx.Node):
            return Pair(argument, ABSENT)
        if argument in self._pairs:
            return Pair(*(part.to(self.dtype) for part in self._pairs[argument]))
        if not torch.is_tensor(fake_of(argument)):  # a number that comes from a dynamic size
            fake, op = tensor_fake(self.program, self.dtype, []), torch.ops.aten.scalar_tensor
            argument = self.program.add(op.default, (argument,), {"dtype": self.dtype}, fake)
        return Pair(Real(self.program, argument).to(self.dtype), ABSENT)

    def again(self, /, **changes: Any) -> Any:
        """The node's own op on other arguments, with results that are real where it had complex."""
        named = {**self.given, **{name: nodes_of(value) for name, value in changes.items()}}
        if named.get("dtype") in PART_DTYPES:
            named["dtype"] = PART_DTYPES[named["dtype"]]
        for name, value in named.items():
            if any(map(is_complex, as_list(value))):
                raise Unpairable(f"its argument {name} is complex")
        names = [parameter.name for parameter in parameters(self.node.target) or ()]
        args = [named.pop(name) for name in names[: len(self.node.args)]]
        kwargs = {k: v for k, v in named.items() if k in self.node.kwargs or v != self.given[k]}
        made = self.program.add(self.node.target, args, kwargs, self._real_fake(self.result))  # type: ignore[arg-type]
        return self.wrapped(made)

    def add(self, op: Any, *args: Any, fake: Any) -> Any:
        return self.wrapped(self.program.add(op, nodes_of(args), {}, self._real_fake(fake)))

    def wrapped(self, node: fx.Node) -> Any:
        """A tensor as a ``Real``, several as a list of them, and a size as its node."""
        if isinstance(fake := fake_of(node), list | tuple):
            return [self.wrapped(self.program.item(node, index)) for index in range(len(fake))]
        return Real(self.program, node) if torch.is_tensor(fake) else node

    def _real_fake(self, fake: Any) -> Any:
        if isinstance(fake, list | tuple):
            return tuple(map(self._real_fake, fake))
        if not torch.is_tensor(fake):
            return fake
        return tensor_fake(self.program, PART_DTYPES.get(fake.dtype, fake.dtype), fake.shape)


Rule = Callable[[Call], Any]
"""Gives a ``Pair`` for a complex result, a ``Real`` for a real one, and a list for several."""
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[R], R]:
    """Register a function for every overload of these ATen ops."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def is_complex(argument: Any) -> bool:
    fake = argument.meta.get("val") if isinstance(argument, fx.Node) else argument
    return isinstance(fake, complex) or (torch.is_tensor(fake) and fake.is_complex())
