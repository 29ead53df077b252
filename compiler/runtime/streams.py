"""Keeping an engine's runs in order, with each other and with the caller's own work."""

from collections.abc import Callable

import torch


class Streams:
    """To its caller, an engine runs on the current stream, whichever stream it is enqueued on."""

    def __init__(self, scratch: torch.Tensor) -> None:
        """``scratch`` is the memory that every run works in."""
        self.own, self._scratch = torch.cuda.Stream(scratch.device), scratch
        self._inputs_ready, self._results_ready = torch.cuda.Event(), torch.cuda.Event()
        self._last = torch.cuda.current_stream(scratch.device)

    def follow_last_run(self, current: torch.cuda.Stream) -> None:
        """One context has one scratch area, so a run on a new stream waits for the run before."""
        if self._last.cuda_stream != current.cuda_stream:
            current.wait_stream(self._last)
            self._scratch.record_stream(current)  # or torch could reuse it while a run is queued
            self._last = current

    def launch(self, execute: Callable[[int], bool], current: torch.cuda.Stream) -> bool:
        """Call ``execute`` with any stream but the default one, on which TensorRT synchronises."""
        if current.cuda_stream:
            return execute(current.cuda_stream)
        self._inputs_ready.record(current)
        self.own.wait_event(self._inputs_ready)
        launched = execute(self.own.cuda_stream)
        # This wait also keeps torch's allocator from reusing the run's memory too early.
        self._results_ready.record(self.own)
        current.wait_event(self._results_ready)
        return launched
