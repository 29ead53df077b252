"""Running a model in as few CUDA graphs as it allows: one, unless some op needs the host."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from compiler.graph.snapshot import Snapshot
from compiler.graph.stretches import stretches_of
from compiler.program.interpret import Values
from compiler.program.program import Program
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.recorded_stretch import Part, RecordedStretch, kind_of_call
from compiler.runtime.replay import Replay
from compiler.runtime.runner import Runner


class Replayer:
    """It belongs to one module, since its graphs hold the addresses of that module's state."""

    def __init__(self, graph: Snapshot, program: Program, runner: Runner, state: Values) -> None:
        self._graph, self._program, self._runner, self._state = graph, program, runner, state
        self._engines = [op.target for op in program.ops if isinstance(op.target, GpuEngine)]
        self._workspace = self._engines[0].workspace
        self._inputs = [node for node in program.placeholders if node not in state]
        self._written = [node for node in self._inputs if node.name in program.output.kwargs]
        self._refused = {engine.__name__ for engine in self._engines if not engine.may_be_recorded}
        self._parts = list(self._cut(self._refused))

    @property
    def replays(self) -> list[Replay]:
        """The CUDA graphs that have been recorded."""
        stretches = (part for part in self._parts if isinstance(part, RecordedStretch))
        return [kept.replay for stretch in stretches for kept in stretch.shelf.kept.values()]

    def copy_for(self, state: Values) -> "Replayer":
        return Replayer(self._graph, self._program, self._runner, state)

    def repeat(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The quick way, if a call like this one has been checked and is one graph. Else None.

        At batch 1, Python's own time shows.
        """
        whole, workspace = self._parts[0], self._workspace
        if len(self._parts) > 1 or self._written or not isinstance(whole, RecordedStretch):
            return None
        with workspace.lock:
            if not workspace.is_where_it_last_ran() or torch.cuda.is_current_stream_capturing():
                return None
            if (found := whole.shelf.find((kind_of_call(inputs), (), ()))) is None:
                return None
            return found.replay(inputs, list(self._state.values()))

    def run(self, values: Values) -> list[Any]:
        """From the values of the placeholders to the results."""
        workspace = self._workspace
        with workspace.lock, torch.cuda.device(workspace.device.index):
            if torch.cuda.is_current_stream_capturing():  # into a graph of the caller's own
                return self._runner.run_from(self._program, values)
            workspace.follow_last_run(torch.cuda.current_stream())
            results = self._run_parts(values)
            self._avoid_refused()
            return results

    def _run_parts(self, values: Values) -> list[Any]:
        given = {node: values[node] for node in self._written}
        addresses = tuple([(x.data_ptr(), x.shape, x.stride()) for x in given.values()])
        written, results = self._state | given, list[Any]()
        for step in self._parts:
            part = step.part if isinstance(step, RecordedStretch) else step
            inputs = [values[node] for node in part.inputs]
            if isinstance(step, RecordedStretch):
                results = step.run(inputs, written, addresses)
            else:
                results = part.run(self._runner, inputs, written)
            values.update(zip(part.leaving, results))
            for _, _, expired in part.steps:
                for node in expired:
                    values.pop(node, None)
        return results

    def _avoid_refused(self) -> None:
        """Cut the model again, so that the other engines still get their graphs."""
        stretches = (part for part in self._parts if isinstance(part, RecordedStretch))
        if refused := {engine.__name__ for stretch in stretches for engine in stretch.refused}:
            self._workspace.last_stream.synchronize()  # the old graphs' contexts go
            self._refused |= refused
            self._parts = list(self._cut(self._refused))

    def _cut(self, refused: Collection[str]) -> Iterator[Part | RecordedStretch]:
        stretches = stretches_of(self._graph, refused)
        for names, is_recorded in stretches:
            part = self._part(set(names))
            if len(stretches) == 1:  # in the order of the call, for ``repeat``
                part = part._replace(inputs=self._inputs)
            values = (self._graph[node.name].value for node in part.inputs)
            is_fixed = not (self._written or any(any(value.expressions()) for value in values))
            yield RecordedStretch(part, self._runner, is_fixed) if is_recorded else part

    def _part(self, names: Collection[str]) -> Part:
        output = self._program.output if self._program.output.name in names else None
        steps = [step for step in self._runner.schedule(self._program) if step[0].name in names]
        nodes = [node for node, _, _ in steps]
        read = (source for node in (*nodes, output) if node for source in node.all_input_nodes)
        inputs = [n for n in dict.fromkeys(read) if n.name not in names and "weight" not in n.meta]
        leaving = [node for node in nodes if any(user.name not in names for user in node.users)]
        return Part(steps, inputs, leaving, output)
