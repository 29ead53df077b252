"""Building and loading a model's next engines on other cores, while this one is checked.

Only TensorRT's own work goes to other threads. Converters, users' own among them, do not.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch

from compiler.base.cores import usable_cores
from compiler.device.library import Library
from compiler.engine.builder import Built, begin_build
from compiler.engine.spec import EngineSpec
from compiler.program.weights import reading_once
from compiler.worker.checking.answers import known_answers
from compiler.worker.checking.check import was_cured

MOST_BUILDS = 4
MOST_WEIGHT_BYTES = 768 << 20
"""Of all the builds under way, unless there is just one. A build holds its weights three times."""

Load = Callable[[EngineSpec, Built | None], Any]


class Coming(NamedTuple):
    spec: EngineSpec
    take: Callable[[], Any]
    """Waits for the loaded engine, and lets go of it. It can be called once."""


def built_ahead(specs: Iterable[EngineSpec], load: Load) -> Generator[Coming, None, None]:
    """In order, and with their known answers in the cache."""
    queue, begun = deque[Coming](), set[str]()
    most = min(MOST_BUILDS, usable_cores())
    # Engines are loaded in turn, since each starts from the kernels of the one before.
    with _threads(most) as builders, _threads(1) as loader:
        for spec in specs:
            while queue and (len(queue) >= most or _is_too_heavy(spec, queue)):
                yield queue.popleft()
            with reading_once(spec.weights):  # for the key, the network and the answers
                if spec.key in begun or not _may_begin(spec):
                    queue.append(Coming(spec, partial(load, spec, None)))
                    continue
                queue.append(_begin(spec, load, builders, loader))
                begun.add(spec.key)
                known_answers(spec)
        while queue:
            yield queue.popleft()


def _may_begin(spec: EngineSpec) -> bool:
    """Classic TensorRT times kernels as it builds, so it must have the GPU to itself."""
    return spec.library.is_rtx and not spec.other_builder and not was_cured(spec)


def _begin(spec: EngineSpec, load: Load, builders: Executor, loader: Executor) -> Coming:
    building = [begin_build(spec, builders)]

    def loaded() -> Any:
        built = building.pop().result()
        return built and load(spec, built)

    loading = [loader.submit(loaded)]
    return Coming(spec, lambda: loading.pop().result() or load(spec, None))


def _threads(count: int) -> Executor:
    gpu = torch.cuda.current_device() if torch.cuda.is_available() else None

    def enter() -> None:
        Library.keep_messages_apart()
        if gpu is not None:
            torch.cuda.set_device(gpu)

    return ThreadPoolExecutor(count, initializer=enter)


def _is_too_heavy(spec: EngineSpec, queue: Iterable[Coming]) -> bool:
    weights = [*spec.weights, *(weight for other, _ in queue for weight in other.weights)]
    return sum(w.shape.numel() * w.dtype.itemsize for w in weights) > MOST_WEIGHT_BYTES
