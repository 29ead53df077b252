"""The model lowered twice: as the settings say, and alike but in the model's own precision."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from compiler.device.gpus import device_of
from compiler.graph.bodies import is_control_flow
from compiler.partition.pieces import Cutter, Piece
from compiler.program.interpret import Outcome
from compiler.program.program import fake_of
from compiler.program.rehearsal import Rehearsing
from compiler.protocol.bisecting import in_own_precision
from compiler.settings.options import Settings
from compiler.worker.jobs.bisect.precise_values import PreciseValues
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.runs import exact_eager

ValuesByName = dict[str, Any]
RunEngine = Callable[[Piece, ValuesByName], ValuesByName]
LOW = (torch.float16, torch.bfloat16)


class PrecisionPair:
    """Evaluates a node of either lowering. Values go by name, and are cast to suit each reader."""

    def __init__(self, model: LoadedModel, settings: Settings, runner: str) -> None:
        self._precise = model.lowered(in_own_precision(settings)).nodes
        lowered = model.lowered(settings)
        self.program, self.nodes = lowered.program, lowered.nodes
        self.cutter = Cutter(model.partition(settings))
        self.batch = model.tested_batch(settings)
        self.interpreter = Rehearsing(device_of(runner))
        self.opened: dict[str, Callable[[ValuesByName], Any]] = {}
        """How to run each branch or loop in which only some nodes are chosen."""

    def precise_node(self, name: str) -> fx.Node | None:
        return self._precise.get(name)

    def opens(self, name: str) -> bool:
        """Whether it is a branch or a loop whose own nodes are searched."""
        is_own = self.cutter.partition.settings.abilities.is_own
        return is_own and is_control_flow(self.cutter.snapshot[name])

    def low_dtype(self, name: str) -> torch.dtype | None:
        """The precision that autocast lowered a node to, if it did."""
        if self.opens(name):  # it only hands on the weights of the nodes within it
            return None
        own = _dtypes(self._precise[name]) if name in self._precise else set()
        return next((dtype for dtype in LOW if dtype in _dtypes(self.nodes[name]) - own), None)

    def start(self) -> ValuesByName:
        given = iter(self.batch.values)
        return {
            node.name: self.interpreter.copy(
                node.meta["weight"].tensor() if "weight" in node.meta else next(given)
            )
            for node in self.program.placeholders
        }

    def read(self, name: str, values: ValuesByName) -> Any:
        """A value as the lowered graph has it. A cast is made when it is asked for."""
        node = self.nodes[name]
        if node.op == "get_attr":
            return self.interpreter.read(node, {})
        # Straight from the source, or a precise value would be rounded on its way up to fp32.
        return _typed_as(node, values[name if name in values else self.cutter.source(name)])

    def lowered(self, name: str, values: ValuesByName) -> Any:
        node = self.nodes[name]
        given = {n: self.read(n.name, values) for n in node.all_input_nodes if n.op != "get_attr"}
        return self.interpreter.evaluate(node, given)

    def precise(self, name: str, values: ValuesByName) -> Any:
        """What the node gives in the model's own precision."""
        if (sources := self._precise_sources(name, values)) is None:
            return self.lowered(name, values)
        given = {source: _typed_as(source, values[source.name]) for source in sources}
        return self.interpreter.evaluate(self._precise[name], given)

    def run(
        self,
        pieces: Sequence[Piece],
        chosen: Collection[str],
        engine: RunEngine,
        kept: PreciseValues,
        observe: Callable[[str, Any], None] | None = None,
    ) -> Outcome:
        """Run the model. Outside engines, ``chosen`` nodes are as lowered and the rest precise."""
        values = self.start()
        start, reads = dict(values), self.count_reads(n for p in pieces for n in p.nodes)
        exact = set(start)  # the values that no chosen node has touched
        with torch.no_grad(), exact_eager():
            for piece in pieces:
                if piece.outputs is not None:
                    values |= engine(piece, values)
                for name in piece.nodes:
                    if name in self.opened:
                        values[name] = self.opened[name](values)
                    elif piece.outputs is None and name in chosen:
                        values[name] = self.lowered(name, values)
                    elif piece.outputs is None:
                        values[name] = self._recalled(name, values, exact, kept)
                    if observe and name in values:
                        observe(name, values[name])
                    self.release(name, reads, values)
            return Outcome(self.finish(values, start), start)

    def _recalled(
        self, name: str, values: ValuesByName, exact: set[str], kept: PreciseValues
    ) -> Any:
        """As ``precise``, but from an earlier trial if all that the node reads is ``exact``."""
        sources = self._precise_sources(name, values)
        if sources is None or not exact.issuperset(source.name for source in sources):
            return self.precise(name, values)
        exact.add(name)
        if name in kept.by_name:
            return kept.by_name[name]
        kept.keep(name, value := self.precise(name, values))
        return value

    def _precise_sources(self, name: str, values: ValuesByName) -> list[fx.Node] | None:
        """What a node reads in the precise lowering. None if a pass treated the two differently."""
        if (node := self._precise.get(name)) is None:
            return None
        sources = [source for source in node.all_input_nodes if source.op != "get_attr"]
        return sources if all(source.name in values for source in sources) else None

    def count_reads(self, names: Iterable[str]) -> Counter[str]:
        readers = (*names, self.cutter.snapshot.output.name)
        return Counter(source for name in readers for source in self._read_by(name))

    def release(self, name: str, reads: Counter[str], *stores: ValuesByName) -> None:
        """Let go of the values that ``name`` was the last to read."""
        for source in self._read_by(name):
            reads[source] -= 1
            for values in stores if not reads[source] else ():
                values.pop(source, None)

    def _read_by(self, name: str) -> set[str]:
        return {*self.cutter.snapshot[name].inputs, *self.cutter.sources(name)}

    def finish(self, values: ValuesByName, start: ValuesByName) -> list[Any]:
        output = self.program.output
        final = {node: self.read(node.name, values) for node in output.all_input_nodes}
        written = {self.nodes[name]: start[name] for name in output.kwargs}
        return self.interpreter.finish(output, final, written)


def _dtypes(node: fx.Node) -> set[torch.dtype]:
    fakes = [fake_of(other) for other in (node, *node.all_input_nodes)]
    flat = (item for fake in fakes for item in (fake if isinstance(fake, tuple | list) else [fake]))
    return {item.dtype for item in flat if isinstance(item, torch.Tensor)}


def _typed_as(node: fx.Node, value: Any) -> Any:
    fake = node.meta.get("val")
    floats = all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in (fake, value))
    return value.to(fake.dtype) if floats else value  # type: ignore[union-attr]
