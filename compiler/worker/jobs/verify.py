"""Running the compiled model beside eager PyTorch."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from compiler.device.gpus import allows_tf32, device_of, pick_runner
from compiler.graph.snapshot import Snapshot
from compiler.partition.result import Partition
from compiler.program.compare import Tolerance, compare
from compiler.program.interpret import Interpreter, Outcome
from compiler.program.load import written_sources
from compiler.program.program import Program
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import BlockComparison, Comparison, Verification
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel

TF32_HINT = (
    "TensorRT computes fp32 products in TF32, and some models amplify that rounding. To tell it "
    "from a fault, run again with NVIDIA_TF32_OVERRIDE=0 in the environment."
)


def verify(
    model: LoadedModel, progress: Progress, settings: Settings, inputs: Sequence[Any] | None = None
) -> Verification:
    """``inputs`` are flat, and default to the example inputs."""
    partition, runner = model.partition(settings, progress), pick_runner(settings)
    example = model.example_inputs(settings)
    values = example.values if inputs is None else inputs
    interpreter = Interpreter(device_of(runner))
    leaving = {name for block in partition.blocks for name in partition.boundary(block).outputs}

    module = assemble(model, partition, runner, progress)
    progress(Step("Running the engines" if runner == "gpu" else "Emulating the engines"))
    actual, seen = watched_run(interpreter, module.program, module.checked(values), leaving)
    progress(Step("Running eager PyTorch"))
    exported = model.exported_program(settings)
    aliases = {
        name: _eager_name(partition.snapshot, model.exported.snapshot, name) for name in leaving
    }
    expected, eager = watched_run(interpreter, exported, values, set(aliases.values()))
    reference = {name: eager[alias] for name, alias in aliases.items() if alias in eager}
    if missing := leaving - reference.keys():  # values that only the lowered graph has
        reference |= watched_run(interpreter, model.lowered(settings).program, values, missing)[1]

    tolerance = tolerance_for(partition.snapshot, settings, runner)
    outputs = compare_outcomes(exported, expected, actual, tolerance)
    blocks = _block_comparisons(partition, reference, seen, tolerance)
    warnings = [example.warning] if example.warning and inputs is None else []
    result = Verification(runner, tuple(outputs), tuple(blocks))
    if not result.passed and runner == "gpu" and settings.precision == "fp32" and allows_tf32():
        warnings.append(TF32_HINT)
    return result._replace(warnings=tuple(warnings))


def compare_outcomes(
    exported: Program, expected: Outcome, actual: Outcome, tolerance: Tolerance
) -> Iterator[Comparison]:
    """Each result, then each input and buffer that the model writes."""
    for index, (node, wanted, got) in enumerate(
        zip(exported.output.args, expected.results, actual.results, strict=True)
    ):
        yield compare(
            node.name if isinstance(node, fx.Node) else f"output_{index}", wanted, got, tolerance
        )
    written = {node.name for node in written_sources(exported)} | exported.output.kwargs.keys()
    for name in sorted(written & actual.placeholders.keys()):
        yield compare(
            f"{name} (written)", expected.placeholders[name], actual.placeholders[name], tolerance
        )


def watched_run(
    interpreter: Interpreter, program: Program, inputs: Sequence[Any], names: Collection[str] = ()
) -> tuple[Outcome, dict[str, Any]]:
    """One repeatable run, and a copy on the CPU of the value of each node in ``names``."""
    seen = {}

    def keep(node: fx.Node, value: Any) -> None:
        if node.name in names:
            seen[node.name] = (
                value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else value
            )

    with exact_eager():
        return interpreter.run(program, inputs, keep), seen


@contextmanager
def exact_eager() -> Iterator[None]:
    """The same random numbers on each run, and full fp32 in PyTorch's own GPU kernels."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            torch.manual_seed(0)
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def _eager_name(lowered: Snapshot, exported: Snapshot, name: str) -> str:
    """The exported node with the same value: a replacement keeps the name of what it replaces."""
    node = lowered[name]
    while node.is_inserted_cast and node.name not in exported and node.inputs:
        node = lowered[node.inputs[0]]
    same = node.name in exported and exported[node.name].value.shape == node.value.shape
    return node.name if same else ""


def _block_comparisons(
    partition: Partition, reference: dict[str, Any], seen: dict[str, Any], tolerance: Tolerance
) -> Iterator[BlockComparison]:
    for block in partition.blocks:
        names = partition.boundary(block).outputs
        pairs = (
            (name, reference[name], _as_dtype_of(reference[name], seen[name])) for name in names
        )
        yield BlockComparison(block.name, tuple(compare(*pair, tolerance) for pair in pairs))


def _as_dtype_of(expected: Any, actual: Any) -> Any:
    """Inside the model, autocast changes dtypes on purpose."""
    floats = all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in (expected, actual))
    return actual.to(expected.dtype) if floats else actual
