"""Our compiled module against a baseline, on the GPU, both measured in the same process.

    python -m benchmarks.gpu_speed onnx            # TensorRT's own ONNX parser; needs onnx
    python -m benchmarks.gpu_speed torch-tensorrt  # Torch-TensorRT, with the TensorRT that it needs

Each configuration compiles in a process of its own, side by side and with an empty cache. When
all have compiled, they take turns at the GPU, alternating between ours and the baseline.
"""

import argparse
import io
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from itertools import product

import torch

import trtviz
from compiler.device.dtypes import TORCH_DTYPES
from compiler.device.library import load_library
from compiler.engine.builder import new_configuration
from compiler.runtime.stopwatch import measure
from tools import zoo

DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
ROUNDS = 5


def model_and_inputs(name, precision, batch):
    torch.manual_seed(0)
    case, dtype = zoo.MODELS[name](), DTYPES[precision]
    inputs = [x.repeat(batch, *[1] * (x.dim() - 1)).cuda() for x in case.inputs]
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return case.module.eval().to("cuda", dtype), inputs


def ours(model, program, inputs):
    module = trtviz.compile(program, trtviz.Settings(runner="gpu", require_full_compilation=True))
    return lambda: module(*inputs)


def onnx_parser(model, program, inputs):
    """The bare replay of the engine's CUDA graph: no input is copied in, and no result out."""
    stream, library = io.BytesIO(), load_library()
    if next(model.parameters()).dtype == torch.float16:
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
    outputs = [
        torch.empty(
            tuple(engine.get_tensor_shape(name)),
            dtype=TORCH_DTYPES[engine.get_tensor_dtype(name).name],
            device="cuda",
        )
        for name in names[len(inputs) :]
    ]
    for name, tensor in zip(names, [*inputs, *outputs], strict=True):
        context.set_tensor_address(name, tensor.data_ptr())
    context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)

    def run(_alive=(engine, context)):
        graph.replay()
        return outputs

    return run


def torch_tensorrt(model, program, inputs):
    import torch_tensorrt as torchtrt

    module = torchtrt.dynamo.compile(program, arg_inputs=list(inputs), use_explicit_typing=True)
    return lambda: module(*inputs)


BASELINES = {"onnx": onnx_parser, "torch-tensorrt": torch_tensorrt}


def first(result):
    return (result[0] if isinstance(result, tuple | list) else result).float()


def prepare(baseline, configuration, row):
    """Compile both sides. The time runs up to the end of the first call, and leaves imports out."""
    model, inputs = model_and_inputs(*configuration)
    program, expected = torch.export.export(model, inputs), first(model(*inputs))
    # Whichever side went first would otherwise pay for starting TensorRT and its kernel compiler.
    small = torch.nn.Linear(8, 8).cuda(), (torch.ones(8, 8, device="cuda"),)
    ours(small[0], torch.export.export(*small), small[1])()

    if baseline == "torch-tensorrt":
        import torch_tensorrt  # noqa: F401
    runs = {}
    for side, make in (("ours", ours), ("baseline", BASELINES[baseline])):
        try:
            start = time.perf_counter()
            run = make(model, program, inputs)
            row[f"{side}_error"] = float((first(run()) - expected).abs().max())
            row[f"{side}_compile_s"], runs[side] = time.perf_counter() - start, run
        except Exception as error:
            traceback.print_exc()
            row[f"{side}_failed"] = f"{type(error).__name__}: {error}"[:200]
    return runs


def work(baseline, configuration, pipe):
    row = dict(zip(("model", "precision", "batch"), configuration))
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TRTVIZ_CACHE_DIR"] = cache
        runs = prepare(baseline, configuration, row)
        pipe.send("ready")
        pipe.recv()
        rounds = [
            {side: measure(run, 0.1).median for side, run in runs.items()} for _ in range(ROUNDS)
        ]
        row |= {f"{side}_ms": statistics.median(times[side] for times in rounds) for side in runs}
        pipe.send(row | {"gpu": torch.cuda.get_device_name(), "library": load_library().title})


def measure_all(baseline, configurations):
    context, pipes = multiprocessing.get_context("spawn"), []
    for configuration in configurations:
        near, far = context.Pipe()
        context.Process(target=work, args=(baseline, configuration, far), daemon=True).start()
        far.close()
        pipes.append(near)
    ready = []
    for configuration, pipe in zip(configurations, pipes):
        try:
            pipe.recv()
            ready.append(pipe)
        except EOFError:
            print(f"{configuration} died while compiling")
    for pipe in ready:
        pipe.send("go")
        yield pipe.recv()


def line(row):
    def figure(key, digits):
        return f"{row[key]:.{digits}f}" if key in row else "failed"

    both = "ours_ms" in row and "baseline_ms" in row
    ratio = f"{row['ours_ms'] / row['baseline_ms']:.2f}" if both else ""
    times = [figure("ours_ms", 3), figure("baseline_ms", 3), ratio]
    compiles = [figure("ours_compile_s", 1), figure("baseline_compile_s", 1)]
    return (
        f"| {' | '.join([row['model'], row['precision'], str(row['batch']), *times, *compiles])} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("baseline", choices=BASELINES)
    parser.add_argument("--models", nargs="+", default=["resnet50", "bert_base", "vit_base"])
    parser.add_argument("--precisions", nargs="+", default=list(DTYPES), choices=DTYPES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the rows here")
    options = parser.parse_args()
    configurations = list(product(options.models, options.precisions, options.batches))
    rows = list(measure_all(options.baseline, configurations))
    print(
        "| Model | Precision | Batch | Ours, ms | Theirs, ms | Ratio | Our compile, s | Theirs, s |"
    )
    print("| --- " * 8 + "|", *map(line, rows), sep="\n")
    if options.json:
        json.dump(rows, options.json, indent=1)


if __name__ == "__main__":
    main()
