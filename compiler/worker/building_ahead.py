"""Building a model's next engines on other cores, while this one is checked and loaded.

Only TensorRT's builder runs in the other threads. Converters, users' own among them, do not.
"""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch

from compiler.device.library import Library
from compiler.engine.builder import Built, begin_build
from compiler.engine.spec import EngineSpec
from compiler.program.weights import reading_once
from compiler.worker.checking.answers import known_answers

MOST_BUILDS = 4
MOST_WEIGHT_BYTES = 768 << 20
"""Of all the builds under way, unless there is just one. A build holds its weights three times."""


class _Underway(NamedTuple):
    spec: EngineSpec
    future: Future[Built | None] | None


def built_ahead(
    specs: Iterable[EngineSpec],
) -> Generator[tuple[EngineSpec, Built | None], None, None]:
    """Each with its engine, or None if it has yet to be built. Its known answers are cached."""
    queue, begun = deque[_Underway](), set[str]()
    most = min(MOST_BUILDS, len(os.sched_getaffinity(0)))
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    with ThreadPoolExecutor(most, initializer=partial(_enter_thread, gpu)) as pool:
        for spec in specs:
            while queue and (len(queue) >= most or _is_too_heavy(spec, queue)):
                yield _finished(queue.popleft())
            with reading_once(spec.weights):  # for the key, the network and the answers
                # Classic TensorRT times kernels as it builds, so it must have the GPU to itself.
                may_begin = spec.library.is_rtx and not spec.other_builder and spec.key not in begun
                future = begin_build(spec, pool) if may_begin else None
                begun.add(spec.key)
                known_answers(spec)
            queue.append(_Underway(spec, future))
        while queue:
            yield _finished(queue.popleft())


def _enter_thread(gpu: int | None) -> None:
    Library.keep_messages_apart()
    if gpu is not None:
        torch.cuda.set_device(gpu)


def _finished(underway: _Underway) -> tuple[EngineSpec, Built | None]:
    return underway.spec, underway.future.result() if underway.future else None


def _is_too_heavy(spec: EngineSpec, queue: Iterable[_Underway]) -> bool:
    weights = [*spec.weights, *(weight for other, _ in queue for weight in other.weights)]
    return sum(w.shape.numel() * w.dtype.itemsize for w in weights) > MOST_WEIGHT_BYTES
