"""Bisecting within branches and loops.

A trial that names such a node compiles all of it. A trial that names only nodes within it leaves
the branching and looping to PyTorch, and compiles just those nodes, which then run in each trip.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from torch import fx

from compiler.graph.bodies import inner_ops
from compiler.partition.pieces import Cutter, Piece
from compiler.partition.result import Partition
from compiler.program.bodies import OpenBody, shared_operands
from compiler.program.bounded import counted_trip
from compiler.program.control_flow import RUNNERS
from compiler.program.program import Body, fake_of, weight_of
from compiler.protocol.bisecting import Suspect
from compiler.worker.jobs.bisect.precise_values import PreciseValues
from compiler.worker.jobs.bisect.precision_pair import PrecisionPair, ValuesByName

RunEngine = Callable[[PrecisionPair, Piece, ValuesByName], ValuesByName]


class BodyPair(PrecisionPair):
    """One body in both lowerings, as a model of one block, which runs where its holder does."""

    def __init__(self, outer: PrecisionPair, holder: str, index: int) -> None:
        self.body = self.program = OpenBody(outer.nodes[holder], index)
        self.nodes, self.opened = self.body.by_name(), {}
        precise = outer.precise_node(holder) or outer.nodes[holder]
        self._precise = OpenBody(precise, index).by_name()
        graph, partition = self.body.snapshot, outer.cutter.partition
        block = partition.block_of[holder]._replace(nodes=tuple(node.name for node in graph.ops))
        self.cutter = Cutter(Partition(graph, partition.settings, (block,), {}))
        self.batch, self.interpreter = outer.batch, outer.interpreter
        self._trips = 0

    def enter(self, operands: Iterable[Any]) -> None:
        # Each trip reports progress, so a loop that a fault keeps from ending would never time out.
        self._trips = counted_trip(self._trips)
        self.batch = self.batch._replace(values=list(operands))


def suspects_within(pair: PrecisionPair, name: str, holder: str = "") -> Iterator[Suspect]:
    """The nodes in a node's bodies, each after those that it holds in turn."""
    for body in _body_pairs(pair, name):
        for own in body.cutter.own:
            yield from suspects_within(body, own, holder or name)
            low = body.low_dtype(own) is not None
            yield Suspect(own, body.cutter.snapshot[own].op, low, holder=holder or name)


def heads_of(pair: PrecisionPair, piece: Piece) -> Iterator[str]:
    """The suspects in a piece."""
    for name in (name for name in piece.nodes if pair.cutter.head(name) == name):
        yield from (suspect.name for suspect in suspects_within(pair, name))
        yield name


def open_holders(
    pair: PrecisionPair, names: Collection[str], engine: RunEngine
) -> dict[Piece, BodyPair]:
    """Have ``pair`` run the inner nodes among ``names`` as compiled. Gives their engines."""
    engines: dict[Piece, BodyPair] = {}
    for node in pair.cutter.snapshot.ops:
        if node.name in names or not any(inner.name in names for inner in inner_ops(node)):
            continue
        functions = []
        for body in _body_pairs(pair, node.name):
            chosen = body.cutter.with_parts(names)
            pieces = list(body.cutter.pieces(chosen))
            engines |= {piece: body for piece in pieces if piece.outputs is not None}
            engines |= open_holders(body, names, engine)
            functions.append(partial(_run_body, body, pieces, chosen, engine))
        pair.opened[node.name] = partial(_run_holder, pair, node.name, functions)
    return engines


def walk_holder(
    pair: PrecisionPair, name: str, values: ValuesByName, walk: Callable[[BodyPair], list[Any]]
) -> Any:
    """A node's value in the model's own precision. ``walk`` gives the results of each trip."""

    def trip(body: BodyPair, *operands: Any) -> list[Any]:
        body.enter(operands)
        return walk(body)

    if not (bodies := _body_pairs(pair, name)):
        return pair.precise(name, values)
    return _run_holder(pair, name, [partial(trip, body) for body in bodies], values)


def _body_pairs(pair: PrecisionPair, name: str) -> list[BodyPair]:
    count = len(pair.cutter.snapshot[name].bodies) if pair.opens(name) else 0
    return [BodyPair(pair, name, index) for index in range(count)]


def _run_body(
    body: BodyPair, pieces: list[Piece], chosen: set[str], engine: RunEngine, *operands: Any
) -> list[Any]:
    body.enter(operands)
    return body.run(pieces, chosen, partial(engine, body), PreciseValues(0)).results


def _run_holder(pair: PrecisionPair, name: str, functions: list[Any], values: ValuesByName) -> Any:
    node, bodies = pair.nodes[name], iter(functions)
    shared = [x for x in shared_operands(node) if not weight_of(x)]  # each body has its weights
    given: Any = fx.map_arg((*node.args[:-1], shared), lambda x: pair.read(x.name, values))
    args = [next(bodies) if isinstance(argument, Body) else argument for argument in given]
    results = RUNNERS[pair.cutter.snapshot[name].op](*args)
    return tuple(results) if isinstance(fake_of(node), tuple | list) else results[0]
