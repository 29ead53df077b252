"""Recording work on the GPU as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

from compiler.pt2.exported import collector_paused


def record(
    work: Callable[[], list[Any]], stream: torch.cuda.Stream, beside: torch.cuda.CUDAGraph | None
) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
    """The graph, and the tensors that each replay of it fills. Nothing runs.

    ``work`` must have run on this thread, so that it has done its lazy set-up. The graph shares
    its memory with the graph ``beside`` it, so the two must never run at once.
    """
    caller, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
    pool = beside.pool() if beside else None
    stream.wait_stream(caller)
    # The collector might free another graph or an engine, which would break the recording.
    with collector_paused(), torch.cuda.stream(stream):
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            results = work()
        finally:
            graph.capture_end()
    caller.wait_stream(stream)
    return graph, results
