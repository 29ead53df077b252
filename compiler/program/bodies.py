"""Opening the body of a branch or a loop as a program of its own, and putting it back.

In a graph, a body never changes and holds no weights: they are operands of its holder. So its
snapshot cannot go stale, and whatever deals in weights need look only at the top graph. An opened
body is a copy in which those operands are weights again, as passes and converters expect.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from torch import fx

from compiler.graph.bodies import FORMS, claim_name, inputs_of, is_control_flow
from compiler.graph.snapshot import Node, Snapshot
from compiler.program.capture import SnapshotRecorder, describe
from compiler.program.fakes import Fakes, value_of
from compiler.program.load import load_snapshot
from compiler.program.ops import op_name
from compiler.program.program import Body, Program, calls_of, fake_of, origin_of, weight_of

Fill = Callable[[Program, list[fx.Node]], Sequence[Any]]


class OpenBody(Program):
    """One body of ``holder``. ``outer`` is the program that has the holder, where that is known."""

    def __init__(self, holder: fx.Node, index: int, outer: Program | None = None) -> None:
        self.holder, self.index, self.outer = holder, index, outer
        self.closed = bodies_of(holder)[index]
        super().__init__(self.closed.program.fakes, outer.settings if outer else None)
        graph, shared = self.closed.snapshot, shared_operands(holder)
        names = [node.name for node in inputs_of(graph)]
        given = zip(reversed(names), reversed(shared))
        self.bound: dict[str, fx.Node] = {name: x for name, x in given if weight_of(x)}
        """For each input that has become a weight, the holder's operand."""
        self.snapshot = Snapshot(graph.name, tuple(map(self._opened, graph.nodes)))
        """As it was opened."""
        self.graph = load_snapshot(
            self.snapshot, lambda node: self.bound[node.name].meta["weight"], self.fakes
        ).graph
        nodes = self.by_name()
        self.sources = [nodes[name] for name in names]
        """The node that stands for each of the holder's operands."""

    @property
    def role(self) -> str:
        return FORMS[op_name(self.holder.target)].roles[self.index]

    def _opened(self, node: Node) -> Node:
        if node.name not in self.bound:
            return node
        return node._replace(kind="weight", op="constant", origin=origin_of(self.bound[node.name]))


def holders_in(program: Program) -> list[fx.Node]:
    """The branches and loops of one graph."""
    return [node for node in calls_of(program, *FORMS) if is_control_flow(describe(node))]


def bodies_of(holder: fx.Node) -> list[Body]:
    args: Any = holder.args
    return [argument for argument in args if isinstance(argument, Body)]


def shared_operands(holder: fx.Node) -> list[Any]:
    args: Any = holder.args
    return list(args[-1])


def open_bodies(holder: fx.Node, outer: Program | None = None) -> list[OpenBody]:
    return [OpenBody(holder, index, outer) for index in range(len(bodies_of(holder)))]


def body_from(snapshot: Snapshot, fakes: Fakes) -> Body:
    return Body(snapshot, load_snapshot(snapshot, _no_weight, fakes))


def new_body(
    outer: Program, holder: fx.Node, name: str, inputs: Mapping[str, Any], fill: Fill
) -> Body:
    """``inputs`` are fake values by name. ``fill`` adds the nodes, and gives the results."""
    program = Program(outer.fakes, outer.settings)
    sources = [program.graph.placeholder(source) for source in inputs]
    for source, fake in zip(sources, inputs.values()):
        source.meta["val"] = fake
    output = program.graph.create_node("output", "output", name=name)
    output.meta["origin"], program.current_pass = origin_of(holder), outer.current_pass
    with program.rewriting(output):
        output.args = tuple(fill(program, sources))
    return body_from(SnapshotRecorder(program).capture(name), outer.fakes)


def _no_weight(node: Node) -> NoReturn:
    raise ValueError(f"{node.name} is a weight, which a closed body cannot hold")


def close_bodies(outer: Program, opened: Sequence[OpenBody], graphs: Sequence[Snapshot]) -> None:
    """Give a holder new bodies: ``graphs``, which describe what ``opened`` have become."""
    holder = opened[0].holder
    before = shared_operands(holder)
    reads = [_lifted_weights(outer, body) for body in opened]
    wanted = dict.fromkeys(operand for names in reads for operand in names)
    kept = [place for place, x in enumerate(before) if not weight_of(x) or x in wanted]
    added = [operand for operand in wanted if operand not in before]
    closed = (
        body_from(_closed(body, graph, names, kept, added), outer.fakes)
        for body, graph, names in zip(opened, graphs, reads)
    )
    args: Any = [next(closed) if isinstance(x, Body) else x for x in holder.args[:-1]]
    holder.args = (*args, [*(before[place] for place in kept), *added])
    for operand in dict.fromkeys(x for x in before if weight_of(x) and not x.users):
        outer.graph.erase_node(operand)


def _lifted_weights(outer: Program, body: OpenBody) -> dict[fx.Node, str]:
    """The outer node for each weight that the body reads, with its name in the body."""
    names: dict[fx.Node, str] = {}
    for node in (node for node in body.graph.nodes if node.op == "get_attr" and node.users):
        operand = body.bound.get(node.name)
        if operand is None or operand in names or weight_of(operand) is not weight_of(node):
            with outer.graph.inserting_before(body.holder):
                operand = outer.graph.create_node("get_attr", "constant", name=node.name)
            operand.meta.update(weight=weight_of(node), val=fake_of(node), origin=origin_of(node))
        names[operand] = node.name
    return names


def _closed(
    body: OpenBody,
    graph: Snapshot,
    names: dict[fx.Node, str],
    kept: list[int],
    added: list[fx.Node],
) -> Snapshot:
    """The graph with an input for each of its holder's operands, and no weights."""
    rest = [node for node in graph.nodes if node.kind in ("op", "output")]
    taken = {*names.values(), *(node.name for node in (*inputs_of(graph), *rest))}
    inputs, shared = inputs_of(body.closed.snapshot), shared_operands(body.holder)
    first, unplaced = len(inputs) - len(shared), dict(names)

    def for_weight(operand: fx.Node, name: str) -> Node:
        name = unplaced.pop(operand, "") or claim_name(name, taken)
        return Node(name, "input", "input", value=value_of(fake_of(operand)))

    given = [(inputs[first + place], shared[place]) for place in kept]
    inputs[first:] = [for_weight(x, node.name) if weight_of(x) else node for node, x in given]
    inputs += [for_weight(operand, operand.name) for operand in added]
    return Snapshot(body.closed.snapshot.name, (*inputs, *rest))
