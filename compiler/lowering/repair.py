"""Finishing what a user's pass did with plain ``torch.fx`` calls: order, values, provenance."""

from typing import Any, NamedTuple

from torch import fx

from compiler.base.errors import CheckFailed, TrtvizError, first_line
from compiler.program.capture import plain_argument
from compiler.program.fakes import value_of
from compiler.program.ops import op_name, resolve
from compiler.program.program import Program, origin_of


class _Before(NamedTuple):
    call: tuple[Any, ...]
    fake: Any
    inputs: list[fx.Node]


class Repair:
    """Completes the nodes that a pass touched. Made before the pass runs, to tell which."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._before = {
            node: _Before(_call(node), node.meta.get("val"), node.all_input_nodes)
            for node in program.graph.nodes
        }

    def finish(self) -> None:
        nodes = list(self.program.graph.nodes)
        self._check_order(nodes)
        retyped: set[fx.Node] = set()
        for node in nodes:
            if self._is_touched(node) or not retyped.isdisjoint(node.all_input_nodes):
                self._check_kind(node)
                self._give_value(node)
                known = self._before.get(node)
                if not known or value_of(known.fake) != value_of(node.meta.get("val")):
                    retyped.add(node)
        for node in reversed(nodes):
            if node.op != "output" and node not in self._before and "origin" not in node.meta:
                origin = origin_of(self._stands_for(node))
                node.meta["origin"] = origin._replace(made_by=self.program.current_pass)

    def _is_touched(self, node: fx.Node) -> bool:
        known = self._before.get(node)
        return known is None or any(new is not old for new, old in zip(_call(node), known.call))

    def _check_order(self, nodes: list[fx.Node]) -> None:
        place = "Add nodes within `with program.graph.inserting_before(node)`"
        seen: dict[str, fx.Node] = {}
        for node in nodes:
            for source in node.all_input_nodes:
                if seen.get(source.name) is not source:
                    raise self._fault(node, f"reads {source.name} before it is computed. {place}")
            if seen.setdefault(node.name, node) is not node:
                raise self._fault(node, "has the name of another node. Rename it")
        if (last := nodes[-1]).op != "output":
            raise self._fault(last, f"comes after the output. {place}")

    def _check_kind(self, node: fx.Node) -> None:
        if node.op == "get_attr" and "weight" not in node.meta:
            raise self._fault(node, "is a constant with no content. Use program.constant(tensor)")
        if node.op == "placeholder" and node not in self._before:
            raise self._fault(node, "is a new input. A pass cannot change the model's signature")
        is_new_op = node not in self._before or node.target is not self._before[node].call[0]
        if node.op in ("call_method", "call_module") or (is_new_op and not _is_registered(node)):
            remedy = "Use an overload, such as torch.ops.aten.relu.default"
            raise self._fault(node, f"calls {_title(node.target)}, which is no op. {remedy}")
        try:
            plain_argument([*node.args, *node.kwargs.values()])
        except TypeError as error:
            remedy = "For a tensor, use program.constant(tensor)"
            raise self._fault(node, f"is not valid: {error}. {remedy}") from error

    def _give_value(self, node: fx.Node) -> None:
        """A value that the pass itself set is kept, and so is one that cannot be worked out."""
        known = self._before.get(node)
        given = "val" in node.meta and (known is None or node.meta["val"] is not known.fake)
        if node.op == "get_attr" and "val" not in node.meta:
            weight = node.meta["weight"]
            node.meta["val"] = self.program.fakes.like(weight.dtype, weight.shape)
        elif node.op == "call_function" and not given and not self._keeps_value(node):
            try:
                node.meta["val"] = self.program.infer(node.target, node.args, node.kwargs)  # type: ignore[arg-type]
            except Exception as error:
                problem = f"has no dtype and shape: working them out gave {first_line(error)}"
                raise self._fault(node, f"{problem}. Mend it, or set meta['val']") from error

    def _keeps_value(self, node: fx.Node) -> bool:
        """Whether the node only had inputs replaced by others of the same dtype and shape."""
        if (known := self._before.get(node)) is None:
            return False
        target, args, kwargs = known.call
        if node.target is not target:
            return False
        old = fx.map_arg((args, kwargs), lambda source: value_of(self._before[source].fake))
        new = fx.map_arg((node.args, node.kwargs), lambda source: value_of(source.meta["val"]))
        return repr(old) == repr(new)

    def _stands_for(self, node: fx.Node) -> fx.Node:
        """The node whose place it took; else a neighbour."""
        for user in node.users:
            if user in self._before:
                now = user.all_input_nodes
                if lost := [source for source in self._before[user].inputs if source not in now]:
                    return lost[0]
        return next(
            iter([*(u for u in node.users if u.op != "output"), *node.all_input_nodes]), node
        )

    def _fault(self, node: fx.Node, problem: str) -> CheckFailed:
        return CheckFailed(f"In the graph that it left, {node.name} {problem}.")


def _call(node: fx.Node) -> tuple[Any, ...]:
    return node.target, node.args, node.kwargs


def _is_registered(node: fx.Node) -> bool:
    """Whether the op can be found again by its name, as running a snapshot needs."""
    try:
        return node.op != "call_function" or resolve(op_name(node.target)) is node.target
    except (TrtvizError, AttributeError, TypeError):
        return False


def _title(target: Any) -> str:
    return str(getattr(target, "__name__", target))
