"""One recorded run. Its addresses are fixed, so inputs are copied in, and results out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from compiler.runtime.recording import record
from compiler.runtime.workspace import Workspace


class Replay:
    """The tensors that the model writes are never copied: they are used where they lie."""

    def __init__(
        self,
        work: Callable[[Sequence[Any]], list[Any]],
        inputs: Sequence[Any],
        written: Sequence[torch.Tensor],
        workspace: Workspace,
        beside: torch.cuda.CUDAGraph | None,
    ) -> None:
        """A later call must have its ``written`` tensors at the same addresses."""
        places = {id(tensor): place for place, tensor in enumerate(written)}
        with torch.inference_mode(False), torch.no_grad():  # so that any mode can write the buffers
            self.buffers = {
                index: x.to(workspace.device, copy=True, memory_format=torch.contiguous_format)
                for index, x in enumerate(inputs)
                if isinstance(x, torch.Tensor) and id(x) not in places
            }
        fixed = [self.buffers.get(index, x) for index, x in enumerate(inputs)]
        self.graph, results = record(lambda: work(fixed), workspace.own_stream, beside)
        self._written = {at: places[id(x)] for at, x in enumerate(results) if id(x) in places}
        self._results = [None if at in self._written else x for at, x in enumerate(results)]
        self._workspace, self._stream = workspace, workspace.last_stream

    def __call__(self, inputs: Sequence[Any], written: Sequence[torch.Tensor]) -> list[Any]:
        self.copy_in(inputs)
        self.graph.replay()
        results = self.copy_out()
        for at, place in self._written.items():
            results[at] = written[place]
        return results

    def copy_in(self, inputs: Sequence[Any] | Mapping[int, Any]) -> None:
        if self._stream is not self._workspace.last_stream:
            self._stream = self._workspace.last_stream
            for buffer in self.buffers.values():
                buffer.record_stream(self._stream)  # or torch could reuse it while a run is queued
        for index, buffer in self.buffers.items():
            given = inputs[index]
            buffer.copy_(given.detach() if given.requires_grad else given)

    def copy_out(self) -> list[Any]:
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in self._results]
