"""One model as Torch-TensorRT lowered it, kept so that it can be partitioned and built again."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from compiler.base.errors import CheckFailed, first_line
from compiler.base.text import listed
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
from compiler.targets.torch_program import load_with_torch
from compiler.targets.torchtrt import options
from compiler.targets.torchtrt.blocks import ENGINE_PREFIX, read_blocks, with_stranded
from compiler.targets.torchtrt.journal import Journal
from compiler.targets.torchtrt.package import NAME, load_torchtrt
from compiler.targets.torchtrt.shared_writes import shared_write
from compiler.targets.torchtrt.snapshots import attribute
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
        progress(Step("Loading the model for Torch-TensorRT"))
        program, inputs = cleaned_program(model, settings)
        self._buffers = {**program.constants, **program.state_dict}
        arguments = _as_objects(options.autocast_options(exported.snapshot, settings), inputs)
        if arguments.get("autocast_excluded_nodes"):
            _name_modules_after_nodes(program.graph)
        journal = Journal(exported.snapshot, settings, progress)
        with journal.keeping_stages(shared_write(program)):
            self.module, self._its_settings = self.torchtrt.lower(
                program, inputs, arguments, journal.wrap
            )
            stages = journal.finish(self.module)
        self._nodes = {node.name: node for node in self.module.graph.nodes}
        for node in stages[-1].snapshot.ops:
            self._nodes[node.name].meta[NAME] = node.name
        verdicts = judge(self.torchtrt, self.module, self._its_settings)
        warnings = (*_lost_writes(stages), *export_mistakes(exported.snapshot))
        if settings.validate_passes:
            warnings = ("--validate-passes does not apply to Torch-TensorRT.", *warnings)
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
        if settings.shape_ranges:
            warnings.append(
                "Its engines are built here for the exported ranges. `trtviz snippet` writes a "
                "script in which --shape-range holds."
            )
        if settings.shape_profiles:
            warnings.append("Its engines have one profile each, so --shape-profile is left out.")
        if failure:
            warnings.append(f"{options.DRY_RUN_FAILS} {failure}")
        reasons = with_stranded(blocks, blocked, lowered, settings.min_block_size)
        return Partition(lowered, settings, blocks, reasons, tuple(warnings))

    def _weight(self, node: Node) -> Weight:
        if node.kind == "state":
            tensor = self._buffers[node.args[0]]
        else:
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


def cleaned_program(model: OpenModel, settings: Settings) -> tuple[Any, list[Any]]:
    """An ``ExportedProgram`` that is safe to load, and the flat inputs that are its example."""
    device = device_of("emulator" if gpu_problem() else "gpu")
    inputs = list(map(Interpreter(device).copy, model.example_inputs(settings).values))
    return load_with_torch(model.archive, model.exported, inputs, device, settings.trust), inputs


def _as_objects(arguments: dict[str, Any], inputs: list[Any]) -> dict[str, Any]:
    if not arguments:
        return arguments
    dtype = getattr(torch, arguments["autocast_low_precision_type"])
    batches = {options.CALIBRATION: [inputs]} if options.CALIBRATION in arguments else {}
    return arguments | batches | {"autocast_low_precision_type": dtype}


def _name_modules_after_nodes(graph: fx.Graph) -> None:
    """Its ``autocast_excluded_nodes`` are patterns for a node's innermost module, not its name."""
    for node in graph.nodes:
        if node.op == "call_function":
            node.meta.setdefault("nn_module_stack", {})[node.name] = (node.name, "")


def _lost_writes(stages: Sequence[Stage]) -> Iterator[str]:
    """Before release 2.14, it drops the writes to buffers as dead code."""
    [decomposed] = (stage.snapshot for stage in stages if stage.name == options.DECOMPOSITIONS)
    kept = _written_buffers(stages[-1].snapshot)
    if lost := [path for path in _written_buffers(decomposed) if path not in kept]:
        yield (
            f"Torch-TensorRT drops the model's writes to {listed(lost)}, so every call starts "
            "from the exported values. Its release 2.14 keeps them, and so does --target trtviz."
        )


def _written_buffers(graph: Snapshot) -> list[str]:
    written = (graph[node.inputs[0]] for node in graph.ops if node.op == "aten.copy_.default")
    return [str(node.args[0]) for node in written if node.kind == "weight"]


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
