"""Running an engine as a CUDA graph, which saves launching its kernels one by one."""

from collections.abc import Callable, Sequence

import torch

EngineFunction = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


class Replay:
    """A recorded run. Its addresses are fixed, so inputs are copied in, and results out."""

    def __init__(self, run: EngineFunction, inputs: Sequence[torch.Tensor]) -> None:
        """``run`` must have been called once, so that it has done its lazy set-up."""
        caller, side = torch.cuda.current_stream(), torch.cuda.Stream()
        with torch.inference_mode(False):  # or the buffers could not be written outside that mode
            self._inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in inputs]
            self._graph = torch.cuda.CUDAGraph()
            side.wait_stream(caller)
            with torch.cuda.stream(side):
                self._graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._outputs = run(self._inputs)
                finally:
                    self._graph.capture_end()
        caller.wait_stream(side)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        for buffer, given in zip(self._inputs, inputs):
            buffer.copy_(given.detach() if given.requires_grad else given)
        self._graph.replay()
        return tuple([output.clone() for output in self._outputs])
