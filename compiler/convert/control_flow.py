"""Converters for branches and loops. Each is first given the function that converts a body.

A check within a body becomes a result of the construct, so that it counts only if it was reached.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import fx

from compiler.convert.boundaries import Carried, Conditional, Loop, truth
from compiler.convert.families import recurrent
from compiler.convert.families.asserts import is_all_true
from compiler.convert.known_sizes import KnownSizes
from compiler.convert.network import Network, Requirement, dtype_of
from compiler.convert.registry import Decline
from compiler.convert.shaping import expand, reshape, size
from compiler.convert.tensor import Size, Tensor
from compiler.graph import bodies
from compiler.graph.expressions import symbols_in
from compiler.graph.snapshot import Node
from compiler.program.bodies import OpenBody
from compiler.program.ops import as_list
from compiler.program.program import Body, fake_of

Operands = Sequence[Any]
ConvertBody = Callable[[Network, OpenBody, Operands], list[Any]]


class _Bodies:
    """The bodies of the node that is being converted."""

    def __init__(self, convert: ConvertBody, net: Network) -> None:
        self._convert, self.net = convert, net

    def run(self, index: int, operands: Operands) -> tuple[list[Any], list[Requirement]]:
        """Add a body's layers. Gives its results, and its checks as rank-0 tensors."""
        net, known = self.net, len(self.net.requirements)
        results = self._convert(net, OpenBody(net.node, index), operands)
        checks, net.requirements[known:] = net.requirements[known:], []
        return results, [check._replace(holds=_holds(check)) for check in checks]


def cond(
    convert: ConvertBody, net: Network, test: Any, then: Body, otherwise: Body, operands: Operands
) -> Any:
    test, branches = net.tensor(test, dtype_of(test)), _Branches(convert, net, operands)
    if test.constant is not None:
        results, checks = branches.run(0 if test.constant else 1, operands)
        net.requirements += checks
        return _as_exported(net, results)
    # With dynamic sizes, the builder fails on a conditional that holds another, or a loop.
    graphs = (graph for body in (then, otherwise) for graph in bodies.every_graph(body.snapshot))
    inner = [node for graph in graphs for node in graph.nodes]
    is_beyond_builder = any(map(_is_dynamic, inner)) and any(map(_may_nest, inner))
    # After a conditional, kernels take a result's dynamic sizes from the branch that did not run.
    in_loops = is_beyond_builder or branches.give_dynamic_sizes
    chosen = branches.as_loops(truth(test)) if in_loops else branches.as_conditional(test)
    read = dict(zip(branches.read, chosen))
    return _as_exported(net, [read.get(index) for index in range(len(then.program.output.args))])


class _Branches(_Bodies):
    def __init__(self, convert: ConvertBody, net: Network, operands: Operands) -> None:
        super().__init__(convert, net)
        self.read = dict(_read_results(net))
        self._operands = [(fake_of(x), given) for x, given in zip(net.node.args[-1], operands)]
        known = KnownSizes(self._operands)
        self.shapes = {index: _shape_of(fake, known) for index, fake in self.read.items()}

    @property
    def give_dynamic_sizes(self) -> bool:
        return any(isinstance(n, Tensor) for shape in self.shapes.values() for n in shape)

    def as_conditional(self, test: Tensor) -> list[Tensor]:
        net, conditional = self.net, Conditional(self.net, test)
        inside, true = self._entered(conditional.enter), net.constant(True)
        (chosen, if_true), (others, if_false) = self._branch(0, inside), self._branch(1, inside)
        net.requirements += [c._replace(holds=conditional.choose(c.holds, true)) for c in if_true]
        net.requirements += [c._replace(holds=conditional.choose(true, c.holds)) for c in if_false]
        return list(map(conditional.choose, chosen, others))

    def as_loops(self, test: Tensor) -> list[Tensor]:
        """Each branch as a loop of one trip or none, which replaces the results so far."""
        net = self.net
        zeros = (net.tensor(0, dtype_of(fake)) for fake in self.read.values())
        results = [expand(zero, shape) for zero, shape in zip(zeros, self.shapes.values())]
        for index, is_taken in enumerate((test, ~test)):
            loop = Loop(net)
            loop.repeat_while(going := loop.carry(is_taken))
            loop.hand_on(going, ~going.now)
            values, checks = self._branch(index, self._entered(loop.enter))
            results = _closed(loop, list(map(loop.carry, results)), values, checks)
        return results

    def _entered(self, enter: Callable[[Tensor], Tensor]) -> list[Any]:
        """Weights stay constants, and sizes must be known before the branch is."""
        return [
            enter(x) if torch.is_tensor(fake) and not x.weight else x for fake, x in self._operands
        ]

    def _branch(self, index: int, inside: Operands) -> tuple[list[Tensor], list[Requirement]]:
        """TensorRT must see that either branch gives the same shapes.

        Otherwise it takes them to depend on data, and the results cannot be allocated beforehand.
        """
        results, checks = self.run(index, inside)
        read = [self.net.tensor(results[i], dtype_of(fake)) for i, fake in self.read.items()]
        return list(map(reshape, read, self.shapes.values())), checks


def _shape_of(fake: Any, known: KnownSizes) -> list[Size]:
    if (shape := known.shape_of(fake)) is None:
        raise Decline("a result's shape does not follow from those of its operands", shape=True)
    return shape


def _is_dynamic(node: Node) -> bool:
    return any(map(symbols_in, node.value.expressions()))


def _may_nest(node: Node) -> bool:
    return node.op in bodies.FORMS or node.short_op in recurrent.CELLS


def while_loop(
    convert: ConvertBody, net: Network, test: Body, body: Body, initial: Operands, shared: Operands
) -> Any:
    """The test is converted twice, since TensorRT allows only some layers before a loop's limit.

    A failed check ends the loop, or keeps it from starting: it may be what guards against no end.
    """
    graphs = _Bodies(convert, net)
    [starts], checks = graphs.run(0, [*initial, *shared])
    net.requirements += checks
    loop = Loop(net)
    going = loop.carry(_goes_on(net, starts, net.requirements))
    loop.repeat_while(going)
    carried = [loop.carry(net.tensor(x, dtype_of(x))) for x in initial]
    results, checks = graphs.run(1, [*(x.now for x in carried), *shared])
    [continues], later = graphs.run(0, [*results, *shared])
    loop.hand_on(going, _goes_on(net, continues, [*checks, *later]))
    return _as_exported(net, _closed(loop, carried, results, [*checks, *later]))


def scan(
    convert: ConvertBody,
    net: Network,
    body: Body,
    initial: Operands,
    rows: Sequence[Tensor],
    shared: Operands,
) -> Any:
    loop, count = Loop(net), len(initial)
    loop.repeat(size(rows[0], 0))
    carried = [loop.carry(x) for x in initial]
    operands = [*(x.now for x in carried), *map(loop.row, rows), *shared]
    results, checks = _Bodies(convert, net).run(0, operands)
    read = dict(_read_results(net))
    stacks = [
        loop.stack(net.tensor(value, read[index].dtype)) if index in read else None
        for index, value in enumerate(results[count:], count)
    ]
    return _as_exported(net, [*_closed(loop, carried, results, checks), *stacks])


def map_rows(
    convert: ConvertBody, net: Network, body: Body, rows: Sequence[Tensor], shared: Operands
) -> Any:
    return scan(convert, net, body, [], rows, shared)


def _closed(
    loop: Loop, carried: Sequence[Carried], results: Operands, checks: Iterable[Requirement]
) -> list[Tensor]:
    """The last of each carried value. A check must have held in every trip."""
    net = loop.net
    for value, result in zip(carried, results):
        loop.hand_on(value, net.tensor(result, value.initial.dtype))
    for check in checks:
        so_far = loop.carry(net.constant(True))
        loop.hand_on(so_far, so_far.now & check.holds)
        net.requirements.append(check._replace(holds=loop.last(so_far)))
    return [loop.last(value) for value in carried]


def _goes_on(net: Network, test: Any, checks: Iterable[Requirement]) -> Tensor:
    return reduce(operator.and_, map(_holds, checks), truth(net.tensor(test, dtype_of(test))))


def _holds(check: Requirement) -> Tensor:
    return is_all_true(check.holds.network, check.holds) if check.holds.rank else check.holds


def _read_results(net: Network) -> list[tuple[int, Any]]:
    """The place and the fake value of each of the node's results that the model reads."""
    if not isinstance(net.result, tuple | list):
        return list(enumerate(as_list(net.result)))
    users: Iterable[fx.Node] = net.node.users
    read = {user.args[1] for user in users}
    return [(index, fake) for index, fake in enumerate(net.result) if index in read]


def _as_exported(net: Network, results: Operands) -> Any:
    return results[0] if isinstance(net.result, torch.Tensor) else results


CONVERTERS: dict[str, Callable[..., Any]] = {
    bodies.COND: cond,
    bodies.WHILE_LOOP: while_loop,
    bodies.SCAN: scan,
    bodies.MAP: map_rows,
}
