"""From a partition to a module that runs."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache
from itertools import starmap
from typing import Any

from compiler.device.gpus import device_of, gpu_problem, pick_runner
from compiler.engine.builder import Built
from compiler.engine.spec import EngineSpec
from compiler.lowering.driver import Observer
from compiler.partition.result import Block, Partition
from compiler.partition.views import executable_graph
from compiler.program.ops import Engine
from compiler.protocol.progress import Progress, Step, silent
from compiler.pt2.archive import Archive
from compiler.runtime.gpu import sharing_memory
from compiler.runtime.module import CompiledModule
from compiler.settings.options import Settings
from compiler.worker.building_ahead import built_ahead
from compiler.worker.checking.check import can_check, check_engine
from compiler.worker.engines import emulated_engine, gpu_engine
from compiler.worker.loaded_model import LoadedModel


def compile_archive(
    archive: Archive, settings: Settings, observers: Iterable[Observer]
) -> CompiledModule:
    model = LoadedModel(archive, settings)
    with model.own_modes():
        model.input_sets(settings).check(settings)
        model.lowered(settings, observers=observers)
        partition = model.partition(settings)
        for warning in partition.warnings:
            warnings.warn(warning, stacklevel=3)
        runner = pick_runner(settings)
        module = assemble(model, partition, runner, check=can_check(settings))
    if runner == "emulator" and settings.runner != "emulator":
        warn_once_of_emulating()
    return module


@cache
def warn_once_of_emulating() -> None:
    """The filters of ``warnings`` forget what they have shown whenever one of them changes."""
    warnings.warn(
        "There is no GPU, so this module emulates its engines on the CPU. That is slow, and shows "
        f'no fault of TensorRT itself. Set runner="emulator" to ask for it. {gpu_problem()}',
        stacklevel=4,
    )


def assemble(
    model: LoadedModel,
    partition: Partition,
    runner: str,
    progress: Progress = silent,
    check: bool = False,
) -> CompiledModule:
    """``check`` is for a module that is handed over. Verifying must see engines as they are."""
    partition.check()
    settings, blocks = partition.settings, partition.engines

    def begun(index: int, block: Block) -> EngineSpec:
        limit = settings.build_timeout
        progress(Step(f"Preparing {block.name}", index, len(blocks), limit=limit))
        return model.engine_spec(settings, block.nodes, block.name)

    specs = starmap(begun, enumerate(blocks))
    if check:
        coming = built_ahead(specs, lambda spec, built: engine_for(spec, runner, built))
        with closing(coming):
            engines = sharing_memory(starmap(_checked_engine, coming))
    else:
        engines = sharing_memory(engine_for(spec, runner) for spec in specs)
    nodes = model.lowered(settings).nodes
    return CompiledModule(
        executable_graph(partition),
        lambda node: nodes[node.name].meta["weight"],
        engines,
        model.signature.named(settings.size_names),
        model.ranges(settings),
        device_of(runner),
        model.exported.snapshot,
        settings.cuda_graphs,
    )


def engine_for(spec: EngineSpec, runner: str, built: Built | None = None) -> Engine:
    return emulated_engine(spec) if runner == "emulator" else gpu_engine(spec, built)


def _checked_engine(spec: EngineSpec, take: Callable[[], Any]) -> Engine:
    checked = check_engine(spec, take)
    if checked.note:
        warnings.warn(checked.note, stacklevel=5)
    if checked.status == "cured":
        return engine_for(checked.spec, "gpu")
    return checked.engine or take()
