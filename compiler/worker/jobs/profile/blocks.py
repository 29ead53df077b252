"""The GPU's time for each block of a compiled model, and for each layer within it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Block
from compiler.program.interpret import Values
from compiler.protocol.timings import LayerTime, Timing
from compiler.runtime.gpu import GpuEngine
from compiler.runtime.module import CompiledModule
from compiler.runtime.runner import Runner
from compiler.runtime.stopwatch import measure_on_gpu
from compiler.settings.options import Settings
from compiler.worker.jobs.engine_layers import fused_layers
from compiler.worker.loaded_model import LoadedModel

LAYER_RUNS = 20
BLOCK_SECONDS = 0.05


class BlockTimer:
    """Times the blocks in order, each on the values that those before it gave."""

    def __init__(
        self, model: LoadedModel, settings: Settings, module: CompiledModule, inputs: Sequence[Any]
    ) -> None:
        self.model, self.settings, self.module = model, settings, module
        self.lowered = model.lowered(settings).lowering.lowered
        self.interpreter = Runner(module.device)
        self.nodes = module.program.by_name()
        self.values: Values = self.interpreter.placeholders(module.program, inputs)

    def finish(self) -> None:
        """Make the writes with which a call ends. Every block must have been timed."""
        output = self.module.program.output
        written = {self.nodes[name]: self.values[self.nodes[name]] for name in output.kwargs}
        self.interpreter.finish(output, self.values, written)

    def time(self, block: Block) -> tuple[Timing, list[LayerTime]]:
        in_engine = block.kind == "tensorrt"
        nodes = [self.nodes[name] for name in ([block.name] if in_engine else block.nodes)]
        timing = measure_on_gpu(partial(self._run, nodes), BLOCK_SECONDS)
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
            timing = measure_on_gpu(partial(self._run, [node]), seconds=0)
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
        engine(*inputs)
        torch.cuda.synchronize()
    return samples


def _layer_time(
    lowered: Snapshot, block: Block, name: str, milliseconds: float, nodes: tuple[str, ...]
) -> LayerTime:
    origin = lowered[nodes[0]].origin if nodes else None
    source = origin.source.short if origin and origin.source else ""
    return LayerTime(block.name, name, milliseconds, nodes, origin.module if origin else "", source)
