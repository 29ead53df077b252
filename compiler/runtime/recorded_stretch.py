"""A stretch of engines and PyTorch ops that runs as one CUDA graph, once its calls repeat."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx

from compiler.base.errors import CheckFailed
from compiler.program.interpret import Schedule, Values
from compiler.runtime.engines import RunFailed
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.launcher import Launcher
from compiler.runtime.replay import Replay
from compiler.runtime.replay_shelf import Shelf
from compiler.runtime.runner import Runner

REPEATS_IF_FIXED = 2
REPEATS_IF_VARIED = 8
"""Where sizes or addresses vary, each graph needs execution contexts of its own."""

Launchers = dict[GpuEngine, Launcher]


class Part(NamedTuple):
    """Some steps of a program. With the ``output`` node, they end the call."""

    steps: Schedule
    inputs: list[fx.Node]
    """What they read from outside, apart from weights and state."""
    leaving: list[fx.Node]
    output: fx.Node | None

    def run(self, runner: Runner, inputs: Sequence[Any], written: Values) -> list[Any]:
        """The values that leave, or with the output node, the model's results."""
        values = written | dict(zip(self.inputs, inputs))
        runner.run_steps(self.steps, values)
        if self.output:
            updated = {n: x for n, x in written.items() if n.name in self.output.kwargs}
            return runner.finish(self.output, values, updated)
        return [values[node] for node in self.leaving]


class Recorded(NamedTuple):
    replay: Replay
    launchers: Launchers
    """The graph runs in their contexts."""


class RecordedStretch:
    """Its caller holds the workspace."""

    def __init__(self, part: Part, runner: Runner, is_fixed: bool) -> None:
        self.part, self._runner = part, runner
        targets = (node.target for node, _, _ in part.steps)
        self.engines = [target for target in targets if isinstance(target, GpuEngine)]
        self.shelf: Shelf[Recorded] = Shelf(REPEATS_IF_FIXED if is_fixed else REPEATS_IF_VARIED)
        self.refused: list[GpuEngine] = []
        """The engines that TensorRT would not let it record."""
        self._has_failed = False

    def run(self, inputs: Sequence[Any], written: Values, addresses: Hashable) -> list[Any]:
        """``addresses`` tells where the caller's own written tensors lie."""
        tensors = list(written.values())
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        in_place = tuple((at, places[id(x)]) for at, x in enumerate(inputs) if id(x) in places)
        key = kind_of_call(inputs), in_place, addresses
        if found := self.shelf.find(key):
            return found.replay(inputs, tensors)
        if not self._has_failed and self.shelf.earns_place(key) and (launchers := self._borrow()):
            try:
                return self._run_and_record(key, inputs, written, launchers)
            finally:
                if key not in self.shelf.kept:
                    _give_back(launchers)
        return self.part.run(self._runner, inputs, written)

    def _borrow(self) -> Launchers:
        launchers: Launchers = {}
        try:
            for engine in self.engines:
                launchers[engine] = engine.lend()
        except RunFailed:  # there is no memory for another context
            self._has_failed = True
            _give_back(launchers)
            return {}
        return launchers

    def _run_and_record(
        self, key: Hashable, inputs: Sequence[Any], written: Values, launchers: Launchers
    ) -> list[Any]:
        workspace = self.engines[0].workspace
        runner = self._runner.with_stand_ins(
            {engine: partial(run, workspace) for engine, run in launchers.items()}
        )
        work = partial(self.part.run, runner, written=written)
        # Laid out as the recording has them, or cuDNN might try out its kernels while it records.
        kept = set(map(id, written.values()))
        results = work([x if id(x) in kept else _contiguous(x) for x in inputs])
        # Contexts may be let go below, this run's or an old graph's, and must not be in use.
        workspace.last_stream.synchronize()
        self.refused = [e for e, run in launchers.items() if not run.is_capturable(workspace)]
        if self.refused:
            return results
        beside = next((other.replay.graph for other in self.shelf.kept.values()), None)
        try:
            replay = Replay(work, inputs, list(written.values()), workspace, beside)
        except (RuntimeError, CheckFailed):  # such as too little memory; the call itself has run
            self._has_failed = True
        else:
            self.shelf.keep(key, Recorded(replay, launchers))
        return results


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, torch.Tensor) else value


def _give_back(launchers: Launchers) -> None:
    for engine, launcher in launchers.items():
        engine.take_back(launcher)


def kind_of_call(inputs: Sequence[Any]) -> Hashable:
    return tuple([(x.dtype, x.shape) if isinstance(x, torch.Tensor) else repr(x) for x in inputs])
