"""The jobs that run a compiled model beside eager PyTorch, on a set of inputs."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from compiler.base.errors import InputError
from compiler.device.gpus import allows_tf32, pick_runner
from compiler.engine.builder import build_engine
from compiler.partition.result import Partition
from compiler.program.compare import TOLERANCES, Tolerance
from compiler.program.interpret import Outcome
from compiler.protocol.progress import Progress, Step
from compiler.protocol.results import Cause, Comparison, Verification
from compiler.runtime.manifest import Manifest, read_manifest
from compiler.runtime.package import load_package
from compiler.runtime.tolerance import tolerance_for
from compiler.settings.options import Settings
from compiler.worker.assemble import assemble
from compiler.worker.loaded_model import LoadedModel
from compiler.worker.verifying.blocks import Blocks
from compiler.worker.verifying.cases import Cases
from compiler.worker.verifying.causes import Diagnosis
from compiler.worker.verifying.examiner import Examiner

LOW_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
TF32_HINT = (
    "TensorRT computes fp32 products in TF32, and some models amplify that rounding. To tell it "
    "from a fault, run again with NVIDIA_TF32_OVERRIDE=0 in the environment."
)


def verify(model: LoadedModel, progress: Progress, settings: Settings) -> Verification:
    partition, runner = model.partition(settings, progress), pick_runner(settings)
    module = assemble(model, partition, runner, progress)
    tolerance = tolerance_for(partition.snapshot, settings, runner)
    examiner = Examiner(model, settings, module, tolerance, Blocks(model, partition))
    cases = Cases(model.input_sets(settings), examiner.examine, progress)
    sizes = model.ranges(settings)
    result = cases.run(settings.inputs, sizes, runner, model.shape_profiles(settings))
    if result.passed:
        if runner == "emulator":
            _build(model, progress, partition)
        return result
    progress(Step("Finding the cause"))
    outputs = _with_causes(model, settings, runner, examiner, result.outputs)
    in_tf32 = runner == "gpu" and settings.precision == "fp32" and allows_tf32()
    hints = [TF32_HINT] if in_tf32 else []
    return result._replace(outputs=outputs, warnings=(*result.warnings, *hints))


def verify_built(
    model: LoadedModel, progress: Progress, settings: Settings, folder: Path
) -> Verification:
    """``model`` is what the folder was built from. It is the reference, and no engine is built."""
    progress(Step(f"Loading {folder}"))
    manifest, module = read_manifest(folder), load_package(folder, check=False)
    own, built = model.exported.signature, manifest.signature
    if (own.inputs, own.outputs) != (built.inputs, built.outputs):
        raise InputError(
            f"{model.archive.path} takes or gives other values than {folder} does. Give the model "
            "that it was built from, with --reference."
        )
    precision = dict(pairwise(manifest.flags)).get("--precision", "fp32")
    settings = settings.replace(precision=precision)
    tolerance = _tolerance_of_built(model, manifest, settings, module.runner)
    examiner = Examiner(model, settings, module, tolerance)
    cases = Cases(model.input_sets(settings), examiner.examine, progress)
    return cases.run(settings.inputs, manifest.ranges, module.runner)


def _tolerance_of_built(
    model: LoadedModel, manifest: Manifest, settings: Settings, runner: str
) -> Tolerance:
    """An engine does not show the dtypes inside it, so the precision it was built in counts too."""
    found = [tolerance_for(g, settings, runner) for g in (model.exported.snapshot, manifest.graph)]
    if settings.precision in LOW_PRECISIONS:
        low = TOLERANCES[LOW_PRECISIONS[settings.precision]]
        rtol = low.rtol if settings.rtol is None else settings.rtol
        found.append(low._replace(rtol=rtol, atol=settings.atol))
    return max(found, key=lambda tolerance: tolerance.share)


def _build(model: LoadedModel, progress: Progress, partition: Partition) -> None:
    """The emulator needs no engine, but a model whose engines do not build has not passed."""
    settings, count = partition.settings, len(partition.engines)
    for index, block in enumerate(partition.engines):
        progress(Step(f"Building {block.name}", index, count, limit=settings.build_timeout))
        build_engine(model.engine_spec(settings, block.nodes, block.name))


def _with_causes(
    model: LoadedModel,
    settings: Settings,
    runner: str,
    examiner: Examiner,
    outputs: Sequence[Comparison],
) -> tuple[Comparison, ...]:
    """Each failing output is looked into on its own worst batch."""
    failed = [output for output in outputs if not output.passed]
    causes: dict[tuple[str, str], Cause] = {}
    for source in dict.fromkeys(output.inputs for output in failed):
        inputs = next(model.input_sets(settings).batches([source])).values
        outcomes = examiner.expected(inputs)[0], examiner.actual(inputs)[0]
        diagnosis = _diagnosis(model, settings, runner, examiner, inputs, outcomes)
        again = {output.label: output for output in examiner.compare(*outcomes)}
        for output in (output for output in failed if output.inputs == source):
            is_a_race = runner == "gpu" and _has_gone(output, again.get(output.label, output))
            causes[source, output.label] = (
                "tensorrt" if is_a_race else diagnosis.cause(output.label)
            )
    return tuple(
        output if output.passed else output._replace(cause=causes[output.inputs, output.label])
        for output in outputs
    )


def _has_gone(failure: Comparison, again: Comparison) -> bool:
    """Rounding repeats itself on the same inputs."""
    return again.passed and again.max_abs_error < failure.max_abs_error / 2


def _diagnosis(
    model: LoadedModel,
    settings: Settings,
    runner: str,
    examiner: Examiner,
    inputs: list[object],
    outcomes: tuple[Outcome, Outcome],
) -> Diagnosis:
    expected = outcomes[0]

    def failing(other: Outcome) -> set[str]:
        return {output.label for output in examiner.compare(expected, other) if not output.passed}

    return Diagnosis(model, settings, runner, examiner.judge, inputs, outcomes, failing)
