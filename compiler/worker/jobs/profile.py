"""The jobs that time a model on the GPU: end to end, per block, and per fused layer."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.device.gpus import pick_runner
from compiler.device.library import load_library
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.program.interpret import Interpreter, Values
from compiler.protocol.progress import Progress, Step
from compiler.protocol.timings import LayerTime, Profile, Timing
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.module import CompiledModule
from compiler.runtime.stopwatch import measure
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.jobs.engine_layers import fused_layers
from compiler.worker.loaded_model import LoadedModel

LAYER_RUNS = 20
PART_SECONDS = 0.02


@torch.no_grad()
def profile(model: LoadedModel, progress: Progress, settings: Settings) -> Profile:
    module, inputs = _prepared(model, progress, settings)
    progress(Step("Timing eager PyTorch"))
    eager = _time_eager(model, settings, module.device, inputs)
    progress(Step("Timing the compiled model"))
    compiled = measure(lambda: module.run(inputs))
    parts = _Parts(model, settings, module, inputs)
    blocks, layers = {}, list[LayerTime]()
    for index, block in enumerate(partitioned := model.partition(settings).blocks):
        progress(Step(f"Timing {block.name}", index, len(partitioned)))
        blocks[block.name], its_layers = parts.time(block)
        layers += its_layers
    return Profile(
        gpu=torch.cuda.get_device_name(),
        library=load_library(settings.library).title,
        flags=tuple(settings.flags()),
        eager=eager,
        compiled=compiled,
        cuda_graphs=any(getattr(engine, "replays", False) for engine in module.engines.values()),
        blocks=blocks,
        layers=tuple(sorted(layers, key=lambda layer: -layer.milliseconds)),
    )


def time_compiled(model: LoadedModel, progress: Progress, settings: Settings) -> Timing:
    module, inputs = _prepared(model, progress, settings)
    return measure(lambda: module.run(inputs))


def _prepared(
    model: LoadedModel, progress: Progress, settings: Settings
) -> tuple[CompiledModule, list[Any]]:
    runner = pick_runner(settings.replace(runner="gpu"))
    module = assemble(model, model.partition(settings, progress), runner, progress)
    values = module.checked(model.tested_batch(settings).values)
    return module, list(map(Interpreter(module.device).copy, values))


def _time_eager(
    model: LoadedModel, settings: Settings, device: torch.device, inputs: Sequence[Any]
) -> Timing:
    """The graph as exported, op by op, with its weights already on the GPU."""
    program, interpreter = model.exported_program(settings), Interpreter(device, keep_weights=True)
    start = interpreter.placeholders(program, inputs)
    return measure(lambda: interpreter.run_from(program, dict(start)))


class _Parts:
    """Times the blocks in order, each on the values that those before it gave."""

    def __init__(
        self, model: LoadedModel, settings: Settings, module: CompiledModule, inputs: Sequence[Any]
    ) -> None:
        self.model, self.settings, self.module = model, settings, module
        self.lowered = model.lowered(settings).lowering.lowered
        self.interpreter = Interpreter(module.device, keep_weights=True)
        self.nodes = module.program.by_name()
        self.values: Values = self.interpreter.placeholders(module.program, inputs)

    def time(self, block: Block) -> tuple[Timing, list[LayerTime]]:
        in_engine = block.kind == "tensorrt"
        nodes = [self.nodes[name] for name in ([block.name] if in_engine else block.nodes)]
        timing = measure(partial(self._run, nodes), 10 * PART_SECONDS)
        if in_engine:
            self._run(list(nodes[0].users))
        layers = (
            self._engine_layers(block, nodes[0]) if in_engine else self._torch_layers(block, nodes)
        )
        return timing, list(layers)

    def _run(self, nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            self.values[node] = self.interpreter.evaluate(node, self.values)

    def _torch_layers(self, block: Block, nodes: Sequence[fx.Node]) -> Iterator[LayerTime]:
        for node in nodes:
            timing = measure(partial(self._run, [node]), PART_SECONDS)
            yield _layer_time(
                self.lowered, block, self.lowered[node.name].op, timing.median, (node.name,)
            )

    def _engine_layers(self, block: Block, call: fx.Node) -> Iterator[LayerTime]:
        engine = self.module.engines[block.name]
        assert isinstance(engine, GpuEngine)
        spec = self.model.engine_spec(self.settings, block.nodes, block.name)
        nodes = {layer.name: layer.nodes for layer in fused_layers(engine, spec)}
        inputs = [self.values[node] for node in call.all_input_nodes]
        for name, times in _layer_samples(engine, inputs).items():
            yield _layer_time(
                self.lowered, block, name, statistics.median(times), nodes.get(name, ())
            )


def _layer_samples(engine: GpuEngine, inputs: Sequence[Any]) -> dict[str, list[float]]:
    """TensorRT's own times. A profiler cannot be taken off again, so the engine is timed last."""
    trt, samples = engine.library.trt, defaultdict(list)

    class LayerTimer(trt.IProfiler):  # type: ignore[misc, name-defined]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            samples[name].append(milliseconds)

    engine.context.profiler = LayerTimer()
    for _ in range(LAYER_RUNS):
        engine.enqueue(inputs)
        torch.cuda.synchronize()
    return samples


def _layer_time(
    lowered: Snapshot, block: Block, name: str, milliseconds: float, nodes: tuple[str, ...]
) -> LayerTime:
    origin = lowered[nodes[0]].origin if nodes else None
    source = origin.source.short if origin and origin.source else ""
    return LayerTime(block.name, name, milliseconds, nodes, origin.module if origin else "", source)
