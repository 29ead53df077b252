"""The GPU memory that a module's engines all work in, and the order that this asks of runs."""

import threading
from collections.abc import Callable

import torch

from compiler.base.text import scaled
from compiler.program.private_cuda import current_stream_handle
from compiler.runtime.engines import RunFailed


class Workspace:
    """To its caller, a run is on the current stream, whichever stream it is enqueued on.

    Hold ``lock``, and call ``follow_last_run``, before enqueueing anything that uses ``scratch``.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.lock = device, threading.RLock()
        self.scratch = torch.empty(0, dtype=torch.uint8, device=device)
        self.spare = torch.empty(1, device=device)
        """An address to give for a tensor with no elements."""
        self.own_stream = torch.cuda.Stream(device)
        self.last_stream = torch.cuda.current_stream(device)
        self._inputs_ready, self._results_ready = torch.cuda.Event(), torch.cuda.Event()

    def reserve(self, size: int, engine_name: str) -> None:
        """The memory may move, so this must come before any CUDA graph is recorded."""
        if size <= len(self.scratch):
            return
        self.scratch = self.scratch.new_empty(0)  # so that the old and the new never add up
        try:
            self.scratch = torch.empty(size, dtype=torch.uint8, device=self.device)
        except torch.OutOfMemoryError as error:
            raise RunFailed(
                f"{engine_name} needs {scaled(size, 'B')} of GPU memory to work in, which is not "
                "free. If it has dynamic sizes, narrow them with --shape-range."
            ) from error

    def is_where_it_last_ran(self) -> bool:
        """Whether the current GPU and stream are those of the last run."""
        gpu = torch.cuda.current_device()
        stream = current_stream_handle(gpu)
        return gpu == self.device.index and stream == self.last_stream.cuda_stream

    def follow_last_run(self, current: torch.cuda.Stream) -> None:
        """A run on a new stream waits for the run before."""
        if self.last_stream.cuda_stream != current.cuda_stream:
            current.wait_stream(self.last_stream)
            self.scratch.record_stream(current)  # or torch could reuse it while a run is queued
            self.last_stream = current

    def launch(self, execute: Callable[[int], bool]) -> bool:
        """Call ``execute`` with any stream but the default one, on which TensorRT synchronises."""
        current = torch.cuda.current_stream(self.device.index)
        if current.cuda_stream:
            return execute(current.cuda_stream)
        self._inputs_ready.record(current)
        self.own_stream.wait_event(self._inputs_ready)
        launched = execute(self.own_stream.cuda_stream)
        # This wait also keeps torch's allocator from reusing the run's memory too early.
        self._results_ready.record(self.own_stream)
        current.wait_event(self._results_ready)
        return launched
