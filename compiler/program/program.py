"""A model as passes see it: a ``torch.fx`` graph, and the few operations that rewrite one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import fx

from compiler.graph.expressions import is_data_dependent
from compiler.graph.origin import NO_ORIGIN, Origin
from compiler.graph.snapshot import Node, Snapshot, short_op
from compiler.program.fakes import Fakes, value_of
from compiler.program.ops import Op, is_pure, op_name
from compiler.program.weights import Weight
from compiler.settings.options import Settings

Replacement: TypeAlias = "fx.Node | Sequence[fx.Node | None]"
"""A node; or, for a node with several results, one node for each result that is read."""
Rule: TypeAlias = "Callable[[Program, fx.Node], Replacement | None]"


@dataclass(frozen=True, eq=False)
class Body:
    """An argument that is a graph, such as one branch of a ``cond``."""

    snapshot: Snapshot
    program: Program


class Program:
    """A model's graph, open to rewriting.

    Placeholders are the inputs and the buffers that the model writes. ``get_attr`` is a weight.


    In ``node.meta``, ``val`` is the fake value, ``origin`` the provenance, ``note`` a remark for
    the user, and ``weight`` the content of a weight or the first content of a written buffer.
    """

    def __init__(self, fakes: Fakes, settings: Settings | None = None) -> None:
        self.graph = fx.Graph()
        self.fakes = fakes
        self.settings = settings or Settings()
        self.example_inputs: Callable[[], list[Any]] = list
        self.calibration: Callable[[], Iterator[list[Any]]] = lambda: iter([self.example_inputs()])
        self.peaks: dict[str, float] = {}
        """What calibration measured, by node. Programs that are alike until autocast share it."""
        self.check_writes: Callable[[list[str]], None] = lambda names: None
        """Raises if writing to these placeholders would also change another tensor."""
        self.exported_ops: tuple[Node, ...] = ()
        self.warnings: list[str] = []
        self.current_pass = ""
        self.left_alone: dict[fx.Node, str] = {}
        """What the current pass has told ``leave``."""
        self._subject: fx.Node | None = None
        self._fresh: list[fx.Node] = []
        self._inferred: dict[Hashable, Any] = {}

    @property
    def output(self) -> fx.Node:
        """``args`` are the results; ``kwargs``, each written placeholder's new value by name."""
        return self.graph.output_node()

    @property
    def placeholders(self) -> list[fx.Node]:
        return self.graph.find_nodes(op="placeholder")

    @property
    def ops(self) -> list[fx.Node]:
        return [node for node in self.graph.nodes if node.op == "call_function"]

    def by_name(self) -> dict[str, fx.Node]:
        return {node.name: node for node in self.graph.nodes}

    def rewrite(self, rule: Rule, *ops: Op | str) -> None:
        """Offer ``rule`` each node of these ops, or every node, and put in what it returns.

        An op without an overload stands for all of them. The nodes that the rule adds go before
        the offered one and inherit its provenance; if it returns None they go away again.
        """
        for node in calls_of(self, *ops) if ops else self.ops:
            if is_erased(node):
                continue
            with self.rewriting(node):
                replacement = rule(self, node)
                if replacement is None or replacement is node:
                    self._discard_unused()
                else:
                    self.replace(node, replacement)

    def leave(self, node: fx.Node, why: str) -> Any:
        """Say why this pass leaves ``node`` as it is. The node's trace shows it.

        It gives None, so that a rule can end with ``return program.leave(node, why)``.
        """
        if not (isinstance(node, fx.Node) and isinstance(why, str)):
            raise TypeError("program.leave takes a node, and then the reason as a string")
        self.left_alone[node] = why

    @contextmanager
    def rewriting(self, node: fx.Node) -> Iterator[None]:
        """Within this, new nodes go before ``node`` and take their names and provenance from it."""
        outer = self._subject, self._fresh
        self._subject, self._fresh = node, []
        try:
            with self.graph.inserting_before(node):
                yield
        finally:
            self._subject, self._fresh = outer

    def call(self, op: Op, *args: Any, **kwargs: Any) -> fx.Node:
        """Add a node, and work out its dtype and shape."""
        return self.add(op, args, kwargs, self.infer(op, args, kwargs))

    def add(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], fake: Any) -> fx.Node:
        """Add a node whose fake value is known, which is much quicker than ``call``."""
        name = self._name(short_op(op_name(op)))
        node = self.graph.create_node("call_function", op, name=name)
        node.args, node.kwargs = tuple(args), kwargs  # create_node would warn of a SymInt
        return self.adopt(node, fake)

    def constant(self, content: Weight | torch.Tensor) -> fx.Node:
        weight = content if isinstance(content, Weight) else Weight.of(content)
        node = self.graph.create_node("get_attr", "constant", name=self._name("constant"))
        node.meta["weight"] = weight
        return self.adopt(node, self.fakes.like(weight.dtype, weight.shape))

    def infer(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        key = op, signature((args, tuple(kwargs.items())))
        if key in self._inferred:
            return self._inferred[key]
        fake_args, fake_kwargs = fx.map_arg((tuple(args), kwargs), fake_of)
        with self.fakes.mode, torch.no_grad():
            fake = op(*fake_args, **fake_kwargs)
        if not any(map(is_data_dependent, value_of(fake).expressions())):  # those differ each time
            self._inferred[key] = fake
        return fake

    def item(self, node: fx.Node, index: int) -> fx.Node:
        """Add a node that reads one of several results."""
        return self.add(operator.getitem, (node, index), {}, fake_of(node)[index])

    def sweep(self) -> None:
        """Erase the nodes and weights that nothing reads."""
        for node in reversed(self.graph.nodes):
            if not node.users and is_pure(node):
                self.graph.erase_node(node)

    def replace(self, node: fx.Node, replacement: Replacement) -> None:
        """Redirect the users of ``node`` and erase it. A new node takes over its name."""
        if not isinstance(replacement, fx.Node):
            for user in list(node.users):
                assert user.target is operator.getitem, f"{user.name} reads a whole tuple"
                if (item := replacement[user.args[1]]) is None:  # type: ignore[index]
                    self.graph.erase_node(user)
                else:
                    self._redirect(user, item)
                    self.graph.erase_node(user)
        else:
            self._redirect(node, replacement)
        self._inherit(self._erase_with_dead_inputs(node))
        self._discard_unused()

    def _redirect(self, node: fx.Node, replacement: fx.Node) -> None:
        node.replace_all_uses_with(replacement)
        self.pass_name(node, replacement)

    def pass_name(self, node: fx.Node, replacement: fx.Node) -> None:
        """Give a new node the name of the one whose value it holds, unless it has such a name."""
        if replacement in self._fresh and not replacement.meta.get("renamed"):
            replacement.name, replacement.meta["renamed"] = node.name, True

    def _erase_with_dead_inputs(self, node: fx.Node) -> list[Origin]:
        pending, origins = [node], []
        while pending:
            dead = pending.pop()
            sources = dead.all_input_nodes
            if dead is not node and dead.op == "call_function":
                origins.append(origin_of(dead))
            self.graph.erase_node(dead)
            pending += [source for source in sources if not source.users and is_pure(source)]
        return origins

    def _inherit(self, absorbed: list[Origin]) -> None:
        """The new nodes also stand for the nodes that were fused into them."""
        for node in self._fresh if absorbed else ():
            origins = [origin_of(node), *absorbed]
            nodes = tuple({name: None for origin in origins for name in origin.nodes})
            ops = tuple({op: None for origin in origins for op in origin.ops})
            node.meta["origin"] = origins[0]._replace(nodes=nodes, ops=ops)

    def _discard_unused(self) -> None:
        for node in reversed(self._fresh):
            if not node.users and not is_erased(node) and is_pure(node):
                self.graph.erase_node(node)

    def _name(self, word: str) -> str:
        return f"{self._subject.name}_{word}" if self._subject else word

    def adopt(self, node: fx.Node, fake: Any) -> fx.Node:
        """Give a new node its fake value, and the provenance of the node being rewritten."""
        node.meta["val"] = fake
        if self._subject is not None:
            node.meta["origin"] = origin_of(self._subject)._replace(made_by=self.current_pass)
            self._fresh.append(node)
        return node


def fake_of(node: Any) -> Any:
    """A node's fake value; any other argument as it is."""
    return node.meta["val"] if isinstance(node, fx.Node) else node


def weight_of(node: object) -> Weight | None:
    """The content of an argument that is a constant tensor, else None."""
    return node.meta["weight"] if isinstance(node, fx.Node) and node.op == "get_attr" else None


def origin_of(node: fx.Node) -> Origin:
    return node.meta.get("origin", NO_ORIGIN)


def producer_of(node: fx.Node) -> fx.Node:
    """For a ``getitem``, the op whose results it takes apart. Any other node is its own."""
    while node.target is operator.getitem and node.all_input_nodes[0].op == "call_function":
        node = node.all_input_nodes[0]
    return node


def is_op(node: object, *ops: Op | str) -> bool:
    """Whether ``node`` calls one of ``ops``, each an overload or a whole op."""
    return isinstance(node, fx.Node) and node.op == "call_function" and _matches(node.target, ops)


def calls_of(program: Program, *ops: Op | str) -> list[fx.Node]:
    """The nodes for which ``is_op`` holds, in order. It is far quicker than asking of each."""
    nodes = program.ops
    targets = {id(node.target): node.target for node in nodes}  # an op's own hash is slow
    wanted = {key for key, target in targets.items() if _matches(target, ops)}
    return [node for node in nodes if id(node.target) in wanted] if wanted else []


def _matches(target: object, ops: Sequence[Op | str]) -> bool:
    name = op_name(target)
    whole = name.rpartition(".")[0]
    return any(op_name(op) in (name, whole) for op in ops)


def is_erased(node: fx.Node) -> bool:
    return node.next.prev is not node


def signature(argument: Any, describe: Callable[[fx.Node], Hashable] | None = None) -> Hashable:
    """A key for arguments in which a node counts by its dtype and shape, or by ``describe``."""
    if isinstance(argument, fx.Node):
        return describe(argument) if describe else value_of(fake_of(argument))
    if isinstance(argument, list | tuple):
        return tuple([signature(item, describe) for item in argument])
    return repr(argument)  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
