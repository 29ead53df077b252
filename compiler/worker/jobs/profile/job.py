"""Timing the compiled model, and accounting for the whole of a call."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compiler.device.gpus import pick_runner
from compiler.device.library import load_library
from compiler.program.interpret import Interpreter
from compiler.protocol.progress import Progress, Step
from compiler.protocol.timings import Breakdown, LayerTime, Profile, Timing
from compiler.runtime.module import CompiledModule
from compiler.runtime.stopwatch import Work, measure, measure_on_gpu
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.jobs.profile.blocks import BLOCK_SECONDS, BlockTimer
from compiler.worker.jobs.profile.peers import rehearse, rewinding, time_eager, time_torch_compile
from compiler.worker.loaded_model import LoadedModel


@torch.no_grad()
def profile(
    model: LoadedModel, progress: Progress, settings: Settings, torch_compile: bool = False
) -> Profile:
    module, inputs = _prepared(model, progress, settings)
    progress(Step("Timing eager PyTorch"))
    eager, peer = time_eager(model, settings, module.device, inputs), None
    if torch_compile:
        progress(Step("Timing torch.compile"))
        peer = time_torch_compile(model, settings, module.device, inputs)
    progress(Step("Timing the compiled model"))
    call, rewind = _call_of(module, inputs)
    compiled, on_gpu = measure(call, prepare=rewind), measure_on_gpu(call, BLOCK_SECONDS, rewind)
    rewind()
    timer, partitioned = (
        BlockTimer(model, settings, module, inputs),
        model.partition(settings).blocks,
    )
    blocks, layers = {}, list[LayerTime]()
    for index, block in enumerate(partitioned):
        progress(Step(f"Timing {block.name}", index, len(partitioned)))
        blocks[block.name], its_layers = timer.time(block)
        layers += its_layers
    copies = _time_copies(module, timer)
    return Profile(
        gpu=torch.cuda.get_device_name(),
        library=load_library(settings.library).title,
        flags=tuple(settings.flags()),
        eager=eager,
        compiled=compiled,
        cuda_graphs=bool(module.replayer and module.replayer.replays),
        blocks=blocks,
        layers=tuple(sorted(layers, key=lambda layer: -layer.milliseconds)),
        breakdown=account_for(compiled.median, on_gpu.median, copies, blocks, [*module.engines]),
        torch_compile=peer,
    )


@torch.no_grad()
def time_compiled(model: LoadedModel, progress: Progress, settings: Settings) -> Timing:
    call, rewind = _call_of(*_prepared(model, progress, settings))
    return measure(call, prepare=rewind)


def account_for(
    total: float, on_gpu: float, copies: float, blocks: Mapping[str, Timing], engines: Sequence[str]
) -> Breakdown:
    """Blocks are slower alone than in one CUDA graph, so their own times give only their shares."""
    on_gpu = min(on_gpu, total)
    alone = sum(timing.median for timing in blocks.values())
    copies = min(copies, on_gpu) if alone else on_gpu
    share = sum(blocks[name].median for name in engines) / alone if alone else 0.0
    working = on_gpu - copies
    return Breakdown(working * share, working * (1 - share), copies, total - on_gpu)


def _prepared(
    model: LoadedModel, progress: Progress, settings: Settings
) -> tuple[CompiledModule, list[Any]]:
    runner = pick_runner(settings.replace(runner="gpu"))
    module = assemble(model, model.partition(settings, progress), runner, progress)
    values = module.checked(model.tested_batch(settings).values)
    rehearse(model, settings, module.device, values)
    return module, list(map(Interpreter(module.device).copy, values))


def _call_of(module: CompiledModule, inputs: Sequence[Any]) -> tuple[Work, Work]:
    return lambda: module.run(inputs), rewinding([*inputs, *module.state_dict().values()])


def _time_copies(module: CompiledModule, timer: BlockTimer) -> float:
    """Into and out of each CUDA graph, and the writes with which a call ends."""
    replays = module.replayer.replays if module.replayer else []
    sources = [{at: buffer.clone() for at, buffer in r.buffers.items()} for r in replays]

    def copy() -> None:
        for replay, given in zip(replays, sources):
            replay.copy_in(given)
            replay.copy_out()
        timer.finish()

    return measure_on_gpu(copy, BLOCK_SECONDS).median
