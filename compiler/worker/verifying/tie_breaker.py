"""Finding out how the engines broke ties, so that eager PyTorch can be run the same way."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from compiler.base.errors import CheckFailed
from compiler.device.gpus import device_of
from compiler.graph.snapshot import Ref, Snapshot, output_node
from compiler.partition.views import executable_graph
from compiler.program.compare import Tolerance
from compiler.program.rehearsal import Rehearsing
from compiler.program.ties import Choice, TieFollower, choices_in, names_to_watch
from compiler.runtime.module import CompiledModule
from compiler.settings.options import Settings
from compiler.worker.assemble import engine_for
from compiler.worker.loaded_model import LoadedModel


class TieBreaker:
    """Engines hide their choices, so it compiles the model once more with those as outputs.

    That happens at the first call, and only if the model makes choices. Should the second
    compilation choose otherwise than the first, the outputs still differ: nothing wrong is excused.
    """

    varies_by_run = False
    """Whether its choices hold only for the one run that is being reviewed."""

    def __init__(self, model: LoadedModel, settings: Settings, runner: str) -> None:
        self._model, self._settings, self._runner = model, settings, runner

    def follower(self, inputs: Sequence[Any], tolerance: Tolerance) -> TieFollower | None:
        """An interpreter for these inputs. None if there are no choices, or they cannot be seen."""
        if self._revealing is None:
            return None
        device, names = self._revealing.device, names_to_watch(self._choices)
        outcome = Rehearsing(device).run(self._revealing.program, inputs)
        results, seen = outcome.results[: -len(names)], outcome.results[-len(names) :]
        follower = TieFollower(device, self._choices, dict(zip(names, seen)), tolerance)
        follower.revealed = outcome._replace(results=results)
        return follower

    @cached_property
    def _choices(self) -> dict[str, Choice]:
        return choices_in(self._model.lowered(self._settings).lowering.lowered)

    @cached_property
    def _revealing(self) -> CompiledModule | None:
        if not (self._settings.abilities.is_own and self._choices):
            return None
        try:
            return self._compile_with_outputs(names_to_watch(self._choices))
        except CheckFailed:
            return None

    def _compile_with_outputs(self, names: Sequence[str]) -> CompiledModule:
        model, settings = self._model, self._settings
        partition, nodes = model.partition(settings), model.lowered(settings).nodes
        snapshot = _with_outputs(partition.snapshot, names)
        specs = (model.engine_spec(settings, b.nodes, b.name) for b in partition.engines)
        return CompiledModule(
            executable_graph(replace(partition, snapshot=snapshot)),
            lambda node: nodes[node.name].meta["weight"],
            {s.name: engine_for(replace(s, snapshot=snapshot), self._runner) for s in specs},
            model.signature,
            model.ranges(settings),
            device_of(self._runner),
        )


def _with_outputs(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    *nodes, output = snapshot.nodes
    longer = output_node((*output.args, *map(Ref, names)), output.kwargs, output.name)
    return Snapshot(snapshot.name, (*nodes, longer))
