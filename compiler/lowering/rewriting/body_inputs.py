"""What the bodies of a graph are given as the model runs, for passes that measure values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.graph.bodies import COND, FORMS, WHILE_LOOP
from compiler.graph.snapshot import Snapshot
from compiler.program.bodies import OpenBody, bodies_of
from compiler.program.bounded import Bounded
from compiler.program.interpret import Interpreter, Values
from compiler.program.load import load_snapshot
from compiler.program.ops import op_name
from compiler.program.program import Body, Program, is_op

Operands = Sequence[Any]


class Recording(Interpreter):
    """Keeps the operands of each run of a body."""

    def __init__(self, device: torch.device | None = None) -> None:
        super().__init__(device or torch.device("cpu"))
        self.calls: dict[Body, list[Operands]] = defaultdict(list)
        self.offered: dict[Body, Operands] = {}
        """What a body would have begun with, whether or not it ran."""

    def evaluate(self, node: fx.Node, values: Values) -> Any:
        if is_op(node, COND, WHILE_LOOP):
            operands = [x for given in node.args if isinstance(given, list) for x in given]
            first = fx.map_arg(operands, lambda source: self.read(source, values))
            self.offered.update(dict.fromkeys(bodies_of(node), first))
        return super().evaluate(node, values)

    def run_body(self, body: Body, *operands: Any) -> tuple[Any, ...]:
        self.calls[body].append(operands)
        return super().run_body(body, *operands)


class BodyInputs:
    """Made before a pass. It runs a copy of the graph, so nothing that the pass does shows."""

    def __init__(self, program: Program, snapshot: Snapshot) -> None:
        self._program, self._snapshot = program, snapshot
        nodes = program.graph.nodes if any(node.op in FORMS for node in snapshot.ops) else ()
        self._weights = {node.name: node.meta.get("weight") for node in nodes}

    def calls(self, body: OpenBody) -> Iterator[list[Any]]:
        """The inputs of each run. A body that never runs is tried on what it was offered."""
        closed, offered, has_run = self._closed(body), None, False
        for recording in self._recordings():
            offered = offered or recording.offered.get(closed)
            for operands in recording.calls.get(closed, ()):
                has_run = True
                yield _without_weights(body, operands)
        if not has_run and offered and _can_run(closed, offered):
            yield _without_weights(body, offered)

    def example(self, body: OpenBody) -> list[Any]:
        for inputs in self.calls(body):
            return inputs
        raise CheckFailed(f"The example inputs never run this body of {body.holder.name}.")

    def _closed(self, body: OpenBody) -> Body:
        holder = self._copy.by_name().get(body.holder.name) if self._weights else None
        if holder is None or op_name(holder.target) != op_name(body.holder.target):
            raise CheckFailed(f"{body.holder.name} is new, so what its bodies see is not known.")
        return bodies_of(holder)[body.index]

    @cached_property
    def _copy(self) -> Program:
        weights: Any = self._weights
        return load_snapshot(self._snapshot, lambda node: weights[node.name], self._program.fakes)

    def _recordings(self) -> Iterable[Recording]:
        """Those of one example serve every body. A set for calibration is too large to keep."""
        return self._record() if self._program.settings.calibration else self._kept

    @cached_property
    def _kept(self) -> list[Recording]:
        return list(self._record())

    def _record(self) -> Iterator[Recording]:
        for inputs in self._program.calibration():
            recording = Recording()
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                recording.run(self._copy, inputs)
            yield recording


def _without_weights(body: OpenBody, operands: Operands) -> list[Any]:
    return [x for source, x in zip(body.sources, operands) if source.op == "placeholder"]


def _can_run(body: Body, operands: Operands) -> bool:
    try:
        with torch.random.fork_rng([]):
            Bounded().run(body.program, operands)
    except CheckFailed:
        return False
    return True
