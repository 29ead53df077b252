"""The ways to run a model. Each takes it with its inputs, and gives a function that calls it.

Like ours, each copies its inputs into a CUDA graph, and gives results that no later call changes.
"""

import io
from functools import partial

import torch
from torch.utils._pytree import tree_map_only

import trtviz
from compiler.device.dtypes import TORCH_DTYPES
from compiler.device.library import load_library
from compiler.engine.builder import new_configuration


def ours(model, inputs, **settings):
    program = torch.export.export(model, inputs)
    return partial(trtviz.compile(program, trtviz.Settings(runner="gpu", **settings)), *inputs)


def onnx_parser(model, inputs):
    stream, library = io.BytesIO(), load_library()
    if next(model.parameters()).dtype == torch.float16 and hasattr(model, "model"):
        # The exporter gives fused attention fp32 constants, which a strongly typed network refuses.
        model.model.set_attn_implementation("eager")
    torch.onnx.export(model, inputs, stream, dynamo=False, opset_version=20)
    definition = library.new_definition()
    parser = library.trt.OnnxParser(definition, library.logger)
    if not parser.parse(stream.getvalue()):
        raise RuntimeError(str(parser.get_error(0)))
    plan = library.builder.build_serialized_network(definition, new_configuration(library))
    engine = library.runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    buffers = [x.clone() for x in inputs]
    outputs = [_empty_output(engine, name) for name in names[len(inputs) :]]
    for name, tensor in zip(names, [*buffers, *outputs], strict=True):
        context.set_tensor_address(name, tensor.data_ptr())
    context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)

    def run(_alive=(engine, context)):
        for buffer, given in zip(buffers, inputs):
            buffer.copy_(given)
        graph.replay()
        return [output.clone() for output in outputs]

    run.graphs = [graph]
    return run


def _empty_output(engine, name):
    dtype = TORCH_DTYPES[engine.get_tensor_dtype(name).name]
    return torch.empty(tuple(engine.get_tensor_shape(name)), dtype=dtype, device="cuda")


def torch_tensorrt(model, inputs):
    import torch_tensorrt as torchtrt

    program = torch.export.export(model, inputs)
    module = torchtrt.dynamo.compile(program, arg_inputs=list(inputs), use_explicit_typing=True)
    graphs = torchtrt.runtime.enable_cudagraphs(module)
    return partial(graphs.__enter__(), *inputs)  # left on until the process ends


def torch_compile(model, inputs):
    torch.set_float32_matmul_precision("high")  # TF32, which TensorRT uses too
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    return lambda: tree_map_only(torch.Tensor, torch.clone, compiled(*inputs))


def backend(model, inputs, **options):
    """It copies nothing more than our module does, but first sees that no weight has changed."""
    return partial(torch.compile(model, backend="trtviz", options=options), *inputs)


SIDES = {
    "trtviz": ours,
    "split": partial(ours, exclude_ops="layer_norm", min_block_size=3),
    "one-engine": partial(ours, require_full_compilation=True),
    "backend": backend,
    "backend-versions": partial(backend, watch="versions"),
    "onnx": onnx_parser,
    "torch-tensorrt": torch_tensorrt,
    "torch-compile": torch_compile,
}
