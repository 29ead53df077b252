"""Building one engine, or finding it in the cache."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from compiler.base import cache
from compiler.base.errors import CheckFailed
from compiler.convert.network import Network
from compiler.device.gpus import ANY_GPU, target_gpu
from compiler.device.library import Library, cause_in
from compiler.engine.mending.mender import Mender, Unmendable
from compiler.engine.spec import EngineSpec


class BuildFailed(CheckFailed):
    def __init__(self, message: str, log: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.log = log


class Built(NamedTuple):
    plan: memoryview
    cached: bool
    seconds: float
    """What the build took, when it was really done."""
    log: tuple[str, ...]
    layer_names: tuple[str, ...]
    """The node names in the engine's layer metadata, which are another block's if it is shared."""


def build_engine(spec: EngineSpec, keep: bool = True) -> Built:
    """``keep=False`` leaves the cache alone, for trials that are built once."""
    if keep and (found := _from_cache(spec.key)):
        return found
    start = time.perf_counter()
    plan, log = (spec.other_builder(spec), ()) if spec.other_builder else _converted(spec)()
    built = Built(plan, False, time.perf_counter() - start, log, spec.layer_names)
    if keep:
        _store(spec.key, built)
    return built


def begin_build(spec: EngineSpec, pool: Executor) -> Future[Built | None]:
    """Converts the block here, and leaves the rest to ``pool``. None if the cache has lost it."""
    key, start = spec.key, time.perf_counter()
    if cache.fetch("engines", f"{key}-notes") is not None:
        return pool.submit(_from_cache, key)
    build = _converted(replace(spec, library=spec.library.with_own_builder()))

    def finish() -> Built:
        plan, log = build()
        built = Built(plan, False, time.perf_counter() - start, log, spec.layer_names)
        pool.submit(_store, key, built)  # the engine can be loaded meanwhile
        return built

    return pool.submit(finish)


def _store(key: str, built: Built) -> None:
    notes = json.dumps([built.seconds, built.log, built.layer_names])
    cache.store("engines", key, built.plan)
    cache.store("engines", f"{key}-notes", notes.encode())


def _converted(spec: EngineSpec) -> Callable[[], tuple[memoryview, tuple[str, ...]]]:
    """What is left to do once the block is a network."""
    network = spec.network()
    return partial(_build, spec, network, _configuration(spec, network))


def _build(spec: EngineSpec, network: Network, config: Any) -> tuple[memoryview, tuple[str, ...]]:
    """Builds again for as long as the engine has a kernel that TensorRT is known to get wrong."""
    mender, notes = Mender(network), list[str]()
    while True:
        plan, log = _build_once(spec, network, config)
        try:
            faults = mender.mend(plan)
        except Unmendable as fault:
            raise BuildFailed(
                f"TensorRT built {spec.name} with a wrong kernel: {fault}. Keep one of those "
                "nodes in PyTorch with --exclude-node.",
                log,
            ) from None
        if not faults:
            network.release_weights()
            return plan, (*notes, *log)
        notes += (f"Built again, to avoid {fault}." for fault in faults)


def _build_once(
    spec: EngineSpec, network: Network, config: Any
) -> tuple[memoryview, tuple[str, ...]]:
    library = spec.library
    library.take_messages()
    plan = library.builder.build_serialized_network(network.definition, config)
    log = tuple(library.take_messages())
    if plan is None:
        raise BuildFailed(f"TensorRT could not build {spec.name}: {cause_in(log)}", log)
    return memoryview(plan), log


def _from_cache(key: str) -> Built | None:
    notes = cache.fetch("engines", f"{key}-notes")
    plan = None if notes is None else cache.fetch("engines", key)
    if notes is None or plan is None:
        return None
    seconds, log, names = json.loads(bytes(notes))
    return Built(plan, True, seconds, tuple(log), tuple(names))


def new_configuration(library: Library) -> Any:
    trt, config = library.trt, library.builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if library.is_rtx and target_gpu() != ANY_GPU:
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    return config


def _configuration(spec: EngineSpec, network: Network) -> Any:
    config = new_configuration(spec.library)
    profiles = [_profile(variant, network) for variant in spec.variants]
    if profiles[0] is not None:
        for profile in profiles:
            config.add_optimization_profile(profile)
    elif spec.library.is_rtx:
        # NVIDIA asks this for stream capture. With dynamic sizes, 1.6 then crashes as it runs.
        config.set_flag(spec.library.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    return config


def _profile(spec: EngineSpec, network: Network) -> Any:
    """None if no input is dynamic."""
    profile, needed = spec.library.builder.create_optimization_profile(), False
    for index, name in enumerate(spec.boundary.inputs):
        tensor = network.definition.get_input(index)
        corners = [list(corner) for corner in zip(*spec.profile(name))]
        if tensor.is_shape_tensor and spec.snapshot[name].value.kind == "int":
            profile.set_shape_input(tensor.name, *corners)
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *corners)
        else:
            continue
        needed = True
    return profile if needed else None
