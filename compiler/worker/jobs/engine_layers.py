"""The layers that TensorRT fused an engine into, from its inspector. This needs a GPU."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from compiler.device.gpus import pick_runner
from compiler.engine.builder import build_engine
from compiler.engine.spec import EngineSpec
from compiler.graph.laid_out import with_bodies_laid_out
from compiler.graph.origin import NO_ORIGIN
from compiler.graph.snapshot import Node, Ref, Snapshot, output_node, referenced
from compiler.graph.values import Value
from compiler.partition.result import Block
from compiler.protocol.progress import Progress, Step
from compiler.runtime.gpu import GpuEngine
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel

DTYPES = {
    "float": "float32",
    "half": "float16",
    "fp16": "float16",
    "fp32": "float32",
    "bfloat16": "bfloat16",
    "bf16": "bfloat16",
    "int64": "int64",
    "int32": "int32",
    "int8": "int8",
    "bool": "bool",
}


class FusedLayer(NamedTuple):
    name: str
    kind: str
    nodes: tuple[str, ...]
    """The lowered nodes that were fused into it."""
    inputs: tuple[str, ...]
    outputs: dict[str, Value]


def fused_graph(
    model: LoadedModel, progress: Progress, settings: Settings, block: Block
) -> Snapshot:
    """The job that gives an engine's fused layers as a stage."""
    pick_runner(settings.replace(runner="gpu"))
    model.lowered(settings, progress)
    progress(Step(f"Inspecting {block.name}", limit=settings.build_timeout))
    spec = model.engine_spec(settings, block.nodes, block.name)
    engine = GpuEngine(spec.name, spec.library, build_engine(spec).plan, [], spec.key)
    producers = {f"input{index}": name for index, name in enumerate(spec.boundary.inputs)}
    nodes = [Node(n, "input", "input", value=spec.snapshot[n].value) for n in producers.values()]
    lowered = with_bodies_laid_out(spec.snapshot).snapshot
    for index, layer in enumerate(fused_layers(engine, spec)):
        nodes.append(_node(f"layer_{index}", layer, producers, lowered))
        producers.update(dict.fromkeys(layer.outputs, nodes[-1].name))
    results = map(producers.get, engine.ports.outputs)
    return Snapshot(f"{block.name}.engine", (*nodes, output_node(Ref(n) for n in results if n)))


def fused_layers(engine: GpuEngine, spec: EngineSpec) -> Iterator[FusedLayer]:
    inspector = engine.engine.create_engine_inspector()
    inspector.execution_context = engine.context
    text = inspector.get_engine_information(spec.library.trt.LayerInformationFormat.JSON)
    # An engine from the cache may have been built for an identical block with other names.
    renamed = dict(zip(build_engine(spec).layer_names, spec.layer_names))
    for layer in json.loads(text, strict=False)["Layers"]:
        # Other compilers give only a layer's name, which holds the names of its nodes.
        details: Any = {"Name": layer, "Metadata": layer} if isinstance(layer, str) else layer
        words = re.findall(r"\w+", details.get("Metadata", ""))
        yield FusedLayer(
            details["Name"],
            details.get("LayerType", "layer"),
            tuple({renamed[name]: None for name in words if name in renamed}),
            tuple(tensor["Name"] for tensor in details.get("Inputs", ())),
            {tensor["Name"]: _value(tensor) for tensor in details.get("Outputs", ())},
        )


def _value(tensor: Any) -> Value:
    words = str(tensor.get("Datatype") or tensor.get("Format/Datatype", "")).lower().split()
    dtype = next((DTYPES[word] for word in words if word in DTYPES), "?")
    return Value("tensor", dtype, tuple(n if n >= 0 else "?" for n in tensor.get("Dimensions", ())))


def _node(name: str, layer: FusedLayer, producers: dict[str, str], lowered: Snapshot) -> Node:
    args = tuple(Ref(producers[tensor]) for tensor in layer.inputs if tensor in producers)
    values = tuple(layer.outputs.values())
    value = values[0] if len(values) == 1 else Value("tuple", items=values)
    origins = [lowered[fused].origin for fused in layer.nodes if fused in lowered]
    exported = tuple({node: None for origin in origins for node in origin.nodes})
    origin = origins[0]._replace(nodes=exported, made_by="build") if origins else NO_ORIGIN
    kwargs = (("kernel", layer.name), ("fuses", layer.nodes))
    note = layer.nodes[0] if layer.nodes else ""
    return Node(
        name, "op", f"trt.{layer.kind}", args, kwargs, referenced(args), value, origin, note
    )
