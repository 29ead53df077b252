"""One model as Torch-TensorRT lowered it, kept so that it can be partitioned and built again."""

from __future__ import annotations

import copy
import dataclasses
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed, InputError, TrtvizError, did_you_mean, first_line
from compiler.device.gpus import device_of, gpu_problem
from compiler.engine.builder import BuildFailed
from compiler.engine.spec import EngineSpec
from compiler.graph.lowered import LoweredModel, Reason, Stage
from compiler.graph.snapshot import Node, Snapshot
from compiler.lowering.driver import Observer
from compiler.partition.result import Partition
from compiler.partition.rules import blocked_nodes, unmatched_warnings
from compiler.program.interpret import Interpreter
from compiler.program.load import load_snapshot
from compiler.program.weights import Weight
from compiler.protocol.progress import Progress, Step
from compiler.pt2.mistakes import export_mistakes
from compiler.settings.options import Settings
from compiler.targets.target import Lowered, OpenModel
from compiler.targets.torchtrt import options
from compiler.targets.torchtrt.archive import load_with_torch
from compiler.targets.torchtrt.blocks import ENGINE_PREFIX, read_blocks, with_stranded
from compiler.targets.torchtrt.package import NAME, GraphPass, load_torchtrt
from compiler.targets.torchtrt.snapshots import Recorder, attribute
from compiler.targets.torchtrt.verdicts import judge


class TorchTensorRTCompiler:
    def prepare(self) -> None:
        """The user's modules may import it, which needs our patches."""
        load_torchtrt()

    def lower(
        self,
        model: OpenModel,
        settings: Settings,
        progress: Progress,
        observers: Iterable[Observer],
    ) -> Lowered:
        """Lower with Torch-TensorRT's own passes, which cannot be observed."""
        made = TorchTensorRTLowering(model, settings, progress)
        lowering = dataclasses.replace(made.lowering, symbols=model.exported.symbols)
        return Lowered(made.program, lowering, made.program.by_name(), made.partition, made.build)


class TorchTensorRTLowering:
    def __init__(self, model: OpenModel, settings: Settings, progress: Progress) -> None:
        progress(Step("Importing Torch-TensorRT"))
        self.torchtrt, exported = load_torchtrt(), model.exported
        model.exported_program(settings)  # refuses ops that are unknown or unsafe
        device = device_of("emulator" if gpu_problem() else "gpu")
        inputs = list(map(Interpreter(device).copy, model.example_inputs(settings).values))
        progress(Step("Loading the model for Torch-TensorRT"))
        program = load_with_torch(model.archive, exported, inputs, device, settings.trust)
        journal = _Journal(exported.snapshot, settings, progress)
        arguments = _as_objects(options.autocast_options(exported.snapshot, settings), inputs)
        try:
            self.module, self._its_settings = self.torchtrt.lower(
                program, inputs, arguments, journal.wrap
            )
        except TrtvizError:
            raise
        except Exception as error:
            raise CheckFailed(
                f"Torch-TensorRT failed in {journal.doing}: {first_line(error)}"
            ) from error
        stages = journal.finish(self.module)
        self._nodes = {node.name: node for node in self.module.graph.nodes}
        for node in stages[-1].snapshot.ops:
            self._nodes[node.name].meta[NAME] = node.name
        verdicts = judge(self.torchtrt, self.module, self._its_settings)
        warnings = (*journal.warnings, *export_mistakes(exported.snapshot))
        self.lowering = LoweredModel(stages, verdicts, self.torchtrt.title, warnings)
        self.program = load_snapshot(self.lowering.lowered, self._weight, None)
        self._partitions: dict[Any, Partition] = {}

    def partition(self, settings: Settings, progress: Progress) -> Partition:
        """Its real partitioner, on a copy of the graph that it lowered."""
        key = settings.of("partition")
        if key not in self._partitions:
            progress(Step(f"Running Torch-TensorRT's {settings.partitioner} partitioner"))
            self._partitions[key] = self._partition(settings)
        return dataclasses.replace(self._partitions[key], settings=settings)

    def build(self, spec: EngineSpec) -> memoryview:
        """One block through its converters and builder, with the names that our runtime binds."""
        its_settings = dataclasses.replace(
            self._its_settings, min_block_size=1, torch_executed_ops=set()
        )
        try:
            compiled = self.torchtrt.compile_module(self._cut_out(spec), its_settings)
            [engine] = (
                m for name, m in compiled.named_children() if name.startswith(ENGINE_PREFIX)
            )
            plan: Any = engine.serialized_engine
            return memoryview(plan)
        except Exception as error:
            raise BuildFailed(
                f"Torch-TensorRT could not build {spec.name}: {first_line(error)}"
            ) from error

    def _partition(self, settings: Settings) -> Partition:
        lowering, lowered = self.lowering, self.lowering.lowered
        ops = [op for ops in options.excluded_ops(lowered, settings).values() for op in ops]
        picked = {node.name for node in options.picked_nodes(lowering, settings)}
        by_node = {name: getattr(settings, name) for name in options.BY_NODE}
        blocked = blocked_nodes(lowering, Settings(**by_node))
        blocked = _exclusions(lowered, settings) | blocked
        arguments = options.partition_options(settings, ops)
        # It would raise without naming a node, where the partition names them all.
        arguments["require_full_compilation"] &= not blocked
        its_settings = dataclasses.replace(self._its_settings, dryrun=True, **arguments)
        try:
            split, failure = self.torchtrt.split(_copy_of(self.module), its_settings, picked)
        except Exception as error:
            raise CheckFailed(
                f"Torch-TensorRT's partitioner failed: {first_line(error)}"
            ) from error
        blocks = read_blocks(split, lowered)
        warnings = [
            *lowering.warnings,
            *unmatched_warnings(lowering, settings),
            *options.caveats(lowering, settings),
        ]
        if failure:
            warnings.append(f"Torch-TensorRT's own dry run fails after this partition: {failure}")
        reasons = with_stranded(blocks, blocked, lowered, settings.min_block_size)
        return Partition(lowered, settings, blocks, reasons, tuple(warnings))

    def _weight(self, node: Node) -> Weight:
        tensor = attribute(self.module, self._nodes[node.name])
        return Weight(tensor.dtype, tensor.shape, lambda: tensor.detach().cpu())

    def _cut_out(self, spec: EngineSpec) -> fx.GraphModule:
        graph, (inputs, weights, outputs) = fx.Graph(), spec.boundary
        made = {}
        for index, name in enumerate(inputs):
            made[name] = graph.placeholder(f"input{index}")
            made[name].meta = dict(self._nodes[name].meta)
        for name in (*weights, *spec.names):
            made[name] = graph.node_copy(self._nodes[name], lambda node: made[node.name])
        graph.output(tuple(made[name] for name in outputs))
        return fx.GraphModule(self.module, graph)


class _Journal:
    """Records a stage after each of its passes, and after its decompositions."""

    def __init__(self, exported: Snapshot, settings: Settings, progress: Progress) -> None:
        self.settings, self.progress, self.recorder = settings, progress, Recorder(exported)
        self.stages = [Stage("exported", exported)]
        self.names: list[str] = []
        self.doing = "its set-up"
        self.warnings: tuple[str, ...] = ()
        if settings.validate_passes:
            self.warnings = ("--validate-passes does not apply to Torch-TensorRT.",)
        self._since = time.perf_counter()

    def wrap(self, step: GraphPass, late: bool) -> GraphPass:
        count = sum(name.rstrip("_0123456789") == step.__name__ for name in self.names)
        name = f"{step.__name__}_{count + 1}" if count else step.__name__
        self.names.append(name)

        def run(module: fx.GraphModule, its_settings: Any) -> fx.GraphModule:
            if late and not any(stage.name == "decompositions" for stage in self.stages):
                self._record(module, "decompositions")
            self.doing, skipped = f"its pass {name}", name in self.settings.skip_passes
            self.progress(Step(f"Lowering: {name}", self.names.index(name), len(self.names)))
            self._since = time.perf_counter()
            result = module if skipped else step(module, its_settings)
            self._record(result, name, "skipped" if skipped else "")
            self.doing = "its lowering" if late else "its decompositions"
            return result

        return run

    def finish(self, module: fx.GraphModule) -> tuple[Stage, ...]:
        for name in set(self.settings.skip_passes) - set(self.names):
            raise InputError(
                f"Torch-TensorRT has no pass {name!r}.{did_you_mean(name, self.names)}"
            )
        self._record(module, "update_metadata")
        return tuple(self.stages)

    def _record(self, module: fx.GraphModule, name: str, note: str = "") -> None:
        seconds, before = time.perf_counter() - self._since, self.recorder.last
        snapshot = self.recorder.capture(module, name)
        self.stages.append(Stage(name, snapshot, snapshot.nodes is not before.nodes, seconds, note))
        self._since = time.perf_counter()


def _as_objects(arguments: dict[str, Any], inputs: list[Any]) -> dict[str, Any]:
    if not arguments:
        return arguments
    return arguments | {
        "autocast_low_precision_type": getattr(torch, arguments["autocast_low_precision_type"]),
        "autocast_calibration_dataloader": [inputs],
    }


def _exclusions(lowered: Snapshot, settings: Settings) -> dict[str, Reason]:
    reasons: dict[str, Reason] = {}
    for typed, ops in options.excluded_ops(lowered, settings).items():
        reason = Reason(
            "excluded",
            f"The op {typed} is excluded.",
            f"Drop --exclude-op {typed} from the settings.",
        )
        reasons |= {node.name: reason for node in lowered.ops if node.op in ops}
    return reasons


def _copy_of(module: fx.GraphModule) -> fx.GraphModule:
    """Its partitioners rewrite the graph that they are given. The weights are shared."""
    made = fx.GraphModule(module, copy.deepcopy(module.graph))
    made.meta = dict(module.meta)
    return made
